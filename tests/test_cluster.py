"""`ttonnx run` on real worker processes, on loopback, and under interruption."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack

import awkward as ak
import pytest
from helpers import EXAMPLE, TTONNX, invoke, nanoevents, same, ttonnx_cli, wait_for

import ttonnx
from ttonnx.methods.registry import SHIPPED


def partial_size(folder):
    return sum(path.stat().st_size for path in folder.glob(".ttonnx-*/*"))


def test_local_workers_write_the_same_file(tmp_path):
    pytest.importorskip("distributed")
    invoke("run", EXAMPLE, "-o", tmp_path / "one.parquet")
    done = ttonnx_cli(
        "run", EXAMPLE, "-o", tmp_path / "two.parquet", "--workers", 2, "--chunk-size", 300
    )
    assert done.returncode == 0, done.stderr
    assert same(
        ak.from_parquet(tmp_path / "two.parquet"), ak.from_parquet(tmp_path / "one.parquet")
    )


def test_a_killed_worker_costs_no_row(tmp_path):
    pytest.importorskip("distributed")
    model = shutil.copy(SHIPPED / "triplet.onnx", tmp_path / "mine.onnx")
    address_file, out = tmp_path / "scheduler.json", tmp_path / "out"
    with ExitStack() as stack:

        def start(*command):
            process = stack.enter_context(
                subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        dask = [sys.executable, "-m", "dask"]
        loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        start(*dask, "scheduler", *loopback, "--port", 0, "--scheduler-file", address_file)
        wait_for(lambda: address_file.exists() and address_file.read_text().endswith("}"))
        address = json.loads(address_file.read_text())["address"]
        worker = [
            *dask,
            "worker",
            address,
            *loopback,
            "--nthreads",
            1,
            "--no-nanny",
            "--local-directory",
            tmp_path,
        ]
        doomed = start(*worker)
        options = ["--scheduler", address, "--model", model, "--chunk-size", 50]
        job = start(*TTONNX, "run", EXAMPLE, "-o", out / "tops.parquet", *options)
        wait_for(lambda: partial_size(out) > 10_000)
        doomed.kill()
        model.unlink()  # the next worker can only get it from the job
        assert job.poll() is None
        start(*worker)
        assert job.wait(180) == 0
    rows, events = ak.from_parquet(out / "tops.parquet"), ttonnx.attach(nanoevents())
    assert same(rows.event, events.event)
    assert same(rows.TTbar, events.TTbar)


@pytest.mark.parametrize(
    ("stop", "workers"), [(signal.SIGINT, 1), (signal.SIGTERM, 1), (signal.SIGINT, 2)]
)
def test_an_interrupted_run_leaves_nothing(tmp_path, stop, workers):
    psutil = pytest.importorskip("psutil")
    command = [
        *TTONNX,
        "run",
        EXAMPLE,
        "-o",
        tmp_path / "tops.parquet",
        "--chunk-size",
        "2",
        "--workers",
        str(workers),
    ]
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL), **options
    ) as job:
        wait_for(lambda: partial_size(tmp_path) > 10_000)
        children = psutil.Process(job.pid).children(recursive=True)
        os.killpg(job.pid, stop)  # as the terminal does
        lines = job.communicate(timeout=60)[1].splitlines()
    assert job.returncode == 128 + stop
    assert not [
        line
        for line in lines
        if not line.startswith(("Selection", "Reconstructing", "Error: interrupted"))
    ]
    assert not list(tmp_path.iterdir())
    assert not psutil.wait_procs(children, 30)[1] or all(
        each.status() == "zombie" for each in children if each.is_running()
    )


def test_local_workers_obey_only_those_with_the_credentials():
    distributed = pytest.importorskip("distributed")
    from ttonnx.jobs.cluster import Place, executor

    with executor(Place(workers=2), "shared") as pool:
        assert list(pool.in_order(os.path.join, ["a", "b"])) == ["shared/a", "shared/b"]
        client = pool._client
        assert client.run(os.getenv, "ORT_DISABLE_TELEMETRY") == dict.fromkeys(
            client.nthreads(), "1"
        )
        assert all(
            address.startswith("tls://127.0.0.1")
            for address in (client.scheduler.address, *client.nthreads())
        )
        stranger = distributed.Security.temporary()
        with pytest.raises(OSError, match="TLS certificate does not match"):
            distributed.Client(
                client.scheduler.address, security=stranger, timeout=2, set_as_default=False
            )


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_inside_a_finaliser_still_stops_the_command(stop):
    program = f"""
import signal, time
from ttonnx.cli import main

class Doomed:
    def __del__(self):
        signal.raise_signal({int(stop)})

main.command("wait")(lambda: (bool(Doomed()), time.sleep(20)))
main(["wait"])
"""
    done = subprocess.run(
        [TTONNX[0], "-c", program],
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
    )
    assert done.returncode == 128 + stop
    assert "Exception ignored" not in done.stderr
