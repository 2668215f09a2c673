"""`ttonnx run`: formats in and out, and bad input."""

import json
import subprocess
import sys

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import EXAMPLE, changed, invoke, nanoevents, same, shared, write_events
from helpers import rows as some

import ttonnx
from ttonnx.io.readers import chunk_ranges
from ttonnx.methods.registry import METHODS


@pytest.fixture(scope="module")
def tops():
    return ttonnx.attach(nanoevents()).TTbar


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "tops.parquet"


@pytest.fixture
def damaged(example, tmp_path):
    """A file that opens, and fails only in its last basket."""
    path = write_events(tmp_path / "damaged.root", example, basket=500)
    with uproot.open(path) as file:
        branch = file["Events"]["Jet_eta"]
        position = int(branch.member("fBasketSeek")[branch.num_baskets - 1])
    content = bytearray(path.read_bytes())
    content[position + 150 : position + 400] = bytes(250)
    path.write_bytes(content)
    return path


def test_parquet_has_a_row_for_each_event(example, tops, out):
    text = invoke("run", EXAMPLE, "-o", out, "--chunk-size", 333, "--plots", out.parent / "plots")
    rows = ak.from_parquet(out)
    assert rows.fields == ["run", "luminosityBlock", "event", "TTbar"]
    assert same(rows.event, example["event"])
    assert same(rows.TTbar, tops)
    assert f"reconstructed {len(ak.drop_none(tops)):,}" in " ".join(text.split())
    assert rows.attrs["ttonnx"]["files"][0]["selection"]["btag"] == "Jet_btag"
    assert (out.parent / "plots" / "top_had_mass.png").read_bytes().startswith(b"\x89PNG")


def test_root_output_is_a_flat_friend_tree(out):
    path = out.with_suffix(".root")
    invoke("run", EXAMPLE, "-o", path, "--model", "pseudotop", "--chunk-size", 700, "--jet-pt", 30)
    tops = ttonnx.attach(nanoevents(), "pseudotop", selection=ttonnx.Selection(jet_pt=30)).TTbar
    with uproot.open(path) as file:
        assert file["Events"].classname == "TTree"
        assert json.loads(file["ttonnx"])["files"][0]["selection"]["jet_pt"] == 30
        tree = file["Events"].arrays()
    assert same(tree.TTbar_valid, ~ak.is_none(tops))
    assert same(ak.nan_to_none(tree.TTbar_top_had_pt), tops.top_had.pt)
    assert same(tree.TTbar_jet_index_q1, ak.fill_none(tops.jet_index.q1, -1))


@pytest.mark.parametrize("suffix", [".parquet", ".root"])
@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("real/nano_tt_v12.root", 200),
        ("real/nano_tt_v15.root", 200),
        ("real/nanoAOD_2015_CMS_Open_Data_ttbar.root", 200),
        ("real/nano_dy.root", 40),
        ("real/nano_dy.parquet", 40),
        ("real/nano_dy_rntuple.root", 40),
        ("real/nano_dy_empty.root", 0),
        ("real/nano_dimuon.root", 40),
        ("simulated/delphes.root", 100),
    ],
)
def test_real_files_need_no_options(name, rows, suffix, out):
    invoke("run", shared(name), "-o", out.with_suffix(suffix))
    written = (
        ak.from_parquet(out)
        if suffix == ".parquet"
        else uproot.open(out.with_suffix(suffix))["Events"].arrays()
    )
    assert len(written.event) == rows


@pytest.mark.parametrize(
    "kind", ["flat parquet", "nested parquet", "flat rntuple", "nested rntuple"]
)
def test_other_formats_give_the_same_rows(example, tops, kind, tmp_path, out):
    flat = uproot.open(EXAMPLE)["Events"].arrays()
    events = flat if "flat" in kind else ak.zip(example, depth_limit=1)
    path = tmp_path / ("events.root" if "rntuple" in kind else "events.parquet")
    if "rntuple" in kind:
        with uproot.recreate(path) as file:
            file.mkrntuple("Events", events[:900]).extend(events[900:])
    else:
        ak.to_parquet(
            events,
            path,
            row_group_size=750,
        )
    invoke("run", path, "-o", out, "--chunk-size", 600)
    assert same(ak.from_parquet(out).TTbar, tops)


@pytest.mark.parametrize("seed", range(20))
def test_chunks_cover_every_event_once(seed):
    rng = np.random.default_rng(seed)
    boundaries = np.cumsum([0, *(10 ** rng.uniform(0, 7, rng.integers(6))).astype(int)])
    starts, stops = np.transpose(chunk_ranges(boundaries, 100_000))
    assert [*starts, boundaries[-1]] == [0, *stops]
    assert len(starts) <= 4 * len(boundaries)


def test_globs_filesets_and_urls(example, tmp_path, out):
    for name, rows in (("b.root", slice(30, 50)), ("a.root", slice(30))):
        write_events(tmp_path / name, {k: v[rows] for k, v in example.items()})
    fileset = {
        "one": {"files": {str(tmp_path / "a.root"): "Events"}},
        "two": [str(tmp_path / "b.root")],
    }
    (tmp_path / "set.json").write_text(json.dumps(fileset), encoding="utf-16")
    urls = [f"file://{tmp_path}/a.root", f"file://{tmp_path}/b.root:Events"]
    for inputs in ([tmp_path / "*.root"], [tmp_path / "set.json"], urls):
        invoke("run", *inputs, "-o", out)
        assert same(ak.from_parquet(out).event, example["event"][:50])


def test_files_of_different_formats_share_one_output(out):
    invoke("run", shared("simulated/delphes.root"), shared("real/nano_dy.root"), "-o", out)
    assert ak.is_none(ak.from_parquet(out).run).to_list() == [True] * 100 + [False] * 40


def test_bad_input_gets_one_message_and_leaves_nothing(example, damaged, tmp_path, out):
    (tmp_path / "cut.root").write_bytes(EXAMPLE.read_bytes()[:-3000])
    (tmp_path / "text.root").write_text("no events here\n" * 100)
    (tmp_path / "twice.json").write_text(f'{{"a": ["{EXAMPLE}"], "a": []}}')
    write_events(tmp_path / "no_met.root", {k: v for k, v in example.items() if k != "MET_phi"})
    write_events(
        tmp_path / "mev.root",
        example | {"Jet": ak.with_field(example["Jet"], example["Jet"].pt * 1000, "pt")},
    )
    for arguments, message in [
        ([tmp_path / "absent.root"], ["absent.root", "no such file"]),
        ([tmp_path / "z*.root"], ["no file matches"]),
        ([tmp_path / "cut.root"], ["cut.root", "truncated"]),
        ([tmp_path / "text.root"], ["text.root", "not a ROOT file"]),
        ([tmp_path / "twice.json"], ["twice.json", "listed twice"]),
        ([tmp_path / "no_met.root"], ["no_met.root", "missing branch MET_phi"]),
        ([tmp_path / "mev.root"], ["mev.root", "MeV"]),
        (
            [EXAMPLE, damaged, "--chunk-size", 500, "--plots", out.parent / "plots"],
            ["damaged.root"],
        ),
        ([EXAMPLE, EXAMPLE], ["given twice"]),
        ([EXAMPLE, "--tree", "Other"], ["ttbar.root", "no tree Other"]),
        ([EXAMPLE, "--model", "best"], ["unknown model 'best'"]),
        ([EXAMPLE, "--model", EXAMPLE], ["ttbar.root", "not an ONNX model"]),
        ([EXAMPLE, "--provider", "NoSuchExecutionProvider"], ["not available"]),
    ]:
        invoke("run", *arguments, "-o", out, fails=message)
        assert not list(out.parent.iterdir())


def test_a_failure_keeps_the_earlier_output(damaged, out):
    invoke("run", EXAMPLE, "-o", out)
    earlier = out.read_bytes()
    invoke("run", damaged, "-o", out, "--chunk-size", 500, fails=["damaged.root"])
    assert out.read_bytes() == earlier


def test_a_friend_tree_keeps_the_place_of_skipped_files(example, tops, damaged, tmp_path, out):
    no_met = write_events(
        tmp_path / "no_met.root", {k: v[:70] for k, v in example.items() if k != "MET_pt"}
    )
    options = ["-o", out.with_suffix(".root"), "--skip-bad-files", "--chunk-size", 500]
    invoke("run", damaged, no_met, EXAMPLE, *options)
    assert same(ttonnx.read(options[1]).TTbar, [None] * 2070 + tops.to_list())
    invoke("run", tmp_path / "absent.root", EXAMPLE, *options, fails=["absent.root", "line up"])


def test_a_file_without_charges_spares_the_others(example, tops, tmp_path, out):
    few = changed(changed(some(example, slice(50)), "Muon", charge=None), "Electron", charge=None)
    invoke("run", write_events(tmp_path / "few.root", few), EXAMPLE, "-o", out)
    assert same(ak.from_parquet(out).TTbar.top.pt, [None] * 50 + tops.top.pt.to_list())


@pytest.mark.parametrize("suffix", [".parquet", ".root"])
def test_rows_of_several_datasets_say_whose_they_are(example, suffix, tmp_path, out):
    sizes = {"tt/bar": 30, "<W>": 20}
    fileset = {
        k: [str(write_events(tmp_path / f"{n}.root", some(example, slice(n))))]
        for k, n in sizes.items()
    }
    (tmp_path / "set.json").write_text(json.dumps(fileset))
    invoke("run", tmp_path / "set.json", "-o", out.with_suffix(suffix))
    assert ttonnx.read(out.with_suffix(suffix)).dataset.to_list() == ["tt/bar"] * 30 + ["<W>"] * 20


def test_flatten_gives_the_friend_trees_columns(tops, tmp_path, out):
    invoke("run", EXAMPLE, "-o", out.with_suffix(".root"), "--jet-pt", 35)
    friend = uproot.open(out.with_suffix(".root"))["Events"].arrays()
    hard = ttonnx.attach(
        nanoevents(), selection=ttonnx.Selection(jet_pt=35), permutations=True
    ).TTbar
    columns = ttonnx.flatten(hard)
    assert list(columns) == friend.fields[3:]
    for name, values in columns.items():
        np.testing.assert_array_equal(values.to_numpy(), friend[name].to_numpy(), strict=True)
    assert same(ttonnx.unflatten(friend), ak.without_field(hard, "permutations"))
    events = nanoevents()
    skim = {name: events[name] for name in ("run", "luminosityBlock", "event")} | ttonnx.flatten(
        tops
    )
    with uproot.recreate(tmp_path / "skim.root") as file:
        file.mktree("Events", skim)
    assert same(ttonnx.unflatten(nanoevents(tmp_path / "skim.root")), tops)


def test_flatten_stays_lazy(tops):
    pytest.importorskip("dask_awkward")
    columns = ttonnx.flatten(ttonnx.attach(nanoevents(mode="dask", steps_per_file=2)).TTbar)
    assert same(columns["TTbar_top_had_pt"].compute(), tops.top_had.pt)


def test_skipped_files_are_listed_and_leave_no_row(tops, damaged, tmp_path, out):
    text = invoke(
        "run",
        damaged,
        EXAMPLE,
        tmp_path / "absent.root",
        "-o",
        out,
        "--skip-bad-files",
        "--chunk-size",
        500,
    )
    rows = ak.from_parquet(out)
    assert same(rows.TTbar, tops)
    assert text.count("Skipped") == len(rows.attrs["ttonnx"]["skipped"]) == 2
    assert [file["path"] for file in rows.attrs["ttonnx"]["files"]] == [str(EXAMPLE)]


def test_inference_needs_no_extra(out):
    extras = ["tensorflow", "keras", "onnx", "dask", "distributed", "coffea"]
    extras.append("numba")  # it would take longer to start than a small job runs
    hide = f"import sys; sys.modules.update(dict.fromkeys({extras})); "
    command = [sys.executable, "-c", hide + "from ttonnx.cli import main; main()"]
    subprocess.run([*command, "run", EXAMPLE, "-o", out], check=True, capture_output=True)
    assert np.isfinite(ak.from_parquet(out).TTbar.confidence[0])
    for arguments, extra in (
        (["export", "--model", "4jet"], "[train]"),
        (["run", EXAMPLE, "-o", out, "--workers", "2"], "[dask]"),
    ):
        done = subprocess.run([*command, *arguments], capture_output=True, text=True)
        assert (done.returncode, extra in done.stderr, "Traceback" in done.stderr) == (
            1,
            True,
            False,
        )


def test_help_imports_nothing_heavy():
    check = "import sys, ttonnx.cli; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_listings():
    assert [line.split()[0] for line in invoke("models").splitlines()] == list(METHODS)
    assert {"Jet_btag", "Muon_charge", "MET_phi"} < set(invoke("branches", EXAMPLE).split())
