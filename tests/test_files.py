"""No file is lost, no secret is stored, and each input is read once however it is spelt."""

import functools
import gzip
import http.server
import io
import json
import os
import resource
import shutil
import subprocess
import sys
import threading

import awkward as ak
import pytest
from helpers import EXAMPLE, invoke, same, ttonnx_cli

import ttonnx

SECRET = "s3cr3t-T0ken"


@pytest.fixture
def events(tmp_path):
    return shutil.copy(EXAMPLE, tmp_path / "events.root")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / "tops.parquet"


@pytest.mark.parametrize(
    "command", [("run", EXAMPLE), ("export", "--model", "4jet"), ("simulate", "--events", 1)]
)
def test_an_event_file_is_never_replaced(events, command):
    if command[0] == "export":
        pytest.importorskip("tensorflow")
    invoke(*command, "-o", events, fails=["events.root", "left as it is"])
    assert events.read_bytes() == EXAMPLE.read_bytes()


def test_other_files_are_never_replaced(objects, example, tmp_path):
    ak.to_parquet(objects["jets"], tmp_path / "mine.parquet")
    for name in ("metrics.json", "top_had_mass.png"):
        (tmp_path / name).write_text('{"mine": 1}')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    invoke("run", EXAMPLE, "-o", tmp_path / "mine.parquet", fails=["left as it is"])
    invoke(
        "run",
        EXAMPLE,
        "-o",
        tmp_path / "new.parquet",
        "--plots",
        tmp_path,
        fails=["top_had_mass.png"],
    )
    invoke("evaluate", EXAMPLE, "-o", tmp_path, fails=["metrics.json"])
    truth = ttonnx.match(objects["jets"], example["GenPart"][:600])
    with pytest.raises(ttonnx.FileError, match="left as it is"):
        ttonnx.write_sample(tmp_path / "mine.parquet", **objects, truth=truth)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "spelling", ["~/events.root", "local://{}", "file://{}:Events", "link.root"]
)
def test_an_input_is_known_by_its_identity(events, spelling, tmp_path, monkeypatch, out):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.root").hardlink_to(events)
    (tmp_path / "set.json").write_text(json.dumps({"ttbar": [spelling.format(events)]}))
    invoke("run", "set.json", "-o", events, fails=["is also an input"])
    invoke("run", "set.json", events, "-o", out, fails=["given twice"])
    invoke("run", "set.json", "-o", out)
    assert len(ak.from_parquet(out)) == 2000


@pytest.mark.parametrize("suffix", [".parquet", ".root"])
def test_an_output_keeps_its_mode_and_its_link(tmp_path, suffix):
    real, link = tmp_path / f"real{suffix}", tmp_path / f"link{suffix}"
    invoke("run", EXAMPLE, "-o", real, "--model", "pseudotop")
    real.chmod(0o600)
    link.symlink_to(real)
    invoke("run", EXAMPLE, "-o", link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    assert "confidence" in ttonnx.read(real).TTbar.fields


@pytest.mark.parametrize(
    ("name", "tree"), [("part.root.1", ":Events"), ("a::b.root", ""), ("a:b [1].root", ":Events")]
)
def test_names_as_grid_tools_leave_them(name, tree, tmp_path, out):
    invoke("run", f"{shutil.copy(EXAMPLE, tmp_path / name)}{tree}", "-o", out)
    assert len(ak.from_parquet(out)) == 2000


def test_lists_and_compressed_filesets(events, example, tmp_path, out):
    (tmp_path / "files.txt").write_text(
        f'# my files\r\n\r\n  "{events}"  \r\n', encoding="utf-8-sig"
    )
    (tmp_path / "set.JSON.gz").write_bytes(gzip.compress(json.dumps({"a": [str(events)]}).encode()))
    for name in ("files.txt", "set.JSON.gz"):
        invoke("run", tmp_path / name, "-o", out)
        assert same(ak.from_parquet(out).event, example["event"])
    (tmp_path / "gap.json").write_text(json.dumps({"a": [str(events)], "empty": {"files": {}}}))
    invoke("run", tmp_path / "gap.json", "-o", out, fails=["gap.json", "'empty' has no files"])


def test_a_protocol_without_its_driver_says_what_to_install(out):
    hide = "import sys; sys.modules['fsspec_xrootd'] = None; from ttonnx.cli import main; main()"
    command = [
        sys.executable,
        "-c",
        hide,
        "run",
        f"root://localhost:1//a.root?authz={SECRET}",
        "-o",
        out,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stderr.splitlines() == [
        "Error: root://localhost:1//a.root: root:// cannot be read here: "
        "install fsspec-xrootd and xrootd"
    ]


class Ranges(http.server.SimpleHTTPRequestHandler):
    """Serves byte ranges, and only to those who bring the token."""

    def send_head(self):
        path = self.translate_path(self.path)
        if SECRET not in self.path or not os.path.exists(path):
            return self.send_error(403)
        with open(path, "rb") as file:
            content = file.read()
        start, _, stop = self.headers.get("Range", "bytes=0-").partition("=")[2].partition("-")
        part = content[int(start) : int(stop or len(content)) + 1]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", len(part))
        self.end_headers()
        return io.BytesIO(part)

    def log_message(self, *_):
        pass


@pytest.fixture
def url(events):
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Ranges, directory=events.parent)
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://me:{SECRET}@127.0.0.1:{server.server_port}/events.root?authz={SECRET}"
        server.shutdown()


def test_a_token_is_used_but_never_stored_or_shown(url, tmp_path):
    out, absent = tmp_path / "out", url.replace("events.root", "absent.root")
    commands = [
        ("run", f"{url}:Events", absent, "--skip-bad-files", "-o", out / "tops.parquet"),
        ("run", url, absent, "-o", f"{out}/campaign/"),
        ("evaluate", url, "--max-events", 100, "--model", "pseudotop", "-o", out / "report"),
    ]
    done = [ttonnx_cli(*command) for command in commands]
    assert [each.returncode for each in done] == [0, 1, 0], done
    assert len(ak.from_parquet(out / "tops.parquet")) == 2000
    assert "absent.root" in (out / "campaign" / "manifest.json").read_text()
    texts = [(each.stdout + each.stderr).encode() for each in done]
    texts += [path.read_bytes() + bytes(path) for path in out.rglob("*") if path.is_file()]
    texts.append(json.dumps(dict(ak.from_parquet(out / "tops.parquet").attrs)).encode())
    assert not [text for text in texts if SECRET.encode() in text]


@pytest.mark.parametrize("output", ["tops.parquet", "tops.root", "campaign/"])
def test_no_room_names_the_output_and_leaves_nothing(output, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    done = ttonnx_cli("run", EXAMPLE, "-o", f"{tmp_path}/{output}", preexec_fn=limit)
    assert done.stderr.splitlines()[-1].endswith("cannot be written (File too large)"), done.stderr
    assert not [
        path for path in tmp_path.rglob("*") if path.suffix in (".parquet", ".root", ".part")
    ]


SPY = """
import os, sys, types
if sys.argv[1] == "first":
    runtime = types.SimpleNamespace(disable_telemetry_events=lambda: print("API"))
    sys.modules["onnxruntime"] = runtime
before = dict(os.environ)
import ttonnx, ttonnx.training
print(sorted(os.environ.items() - before.items()), "numpy" in sys.modules)
"""


@pytest.mark.parametrize(
    ("setting", "order", "printed"),
    [
        (None, "later", "[('ORT_DISABLE_TELEMETRY', '1')] False\n"),
        (None, "first", "API\n[('ORT_DISABLE_TELEMETRY', '1')] False\n"),
        ("0", "first", "[] False\n"),
    ],
)
def test_importing_turns_telemetry_off_and_changes_nothing_else(setting, order, printed):
    """The real onnxruntime is never started here, so nothing can be sent."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("ORT_", "TF_"))}
    environment |= {"ORT_DISABLE_TELEMETRY": setting} if setting else {}
    done = subprocess.run(
        [sys.executable, "-c", SPY, order], env=environment, capture_output=True, text=True
    )
    assert done.stdout == printed, done.stderr
