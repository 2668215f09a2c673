"""Where tasks run: in this process, or on a dask cluster."""

import logging
import os
import signal
import tempfile
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from multiprocessing import resource_tracker
from typing import Any

from ttonnx.io.inputs import InputFile

Task = Callable[[Any, Any], Any]  # of what all tasks share, and of one item

_LOCAL_SETTINGS = {
    # Dask makes glibc hand memory back at once, so that every array pays for its pages again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "1s",
    "distributed.worker.memory.monitor-interval": "1s",
    "distributed.scheduler.active-memory-manager.start": False,
    # A task that waited behind a long one would leave another worker idle at the end.
    "distributed.scheduler.worker-saturation": 1.0,
    # Even without a dashboard these pages would be served, to anyone on the machine.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@dataclass(frozen=True)
class Place:
    workers: int | None = None
    scheduler: str | None = None

    def reachable(self, file: InputFile) -> InputFile:
        """A scheduler's workers have another working directory."""
        return (
            replace(file, path=os.path.abspath(file.path))
            if self.scheduler and not file.is_remote
            else file
        )


@dataclass(frozen=True)
class Lost:
    cause: str = "workers keep dying on it; try a smaller `chunk_size`, or give them more memory"


class Executor:
    def __init__(self, shared: Any) -> None:
        self._shared = shared

    def in_order(self, task: Task, items: Iterable[Any]) -> Iterator[Any]:
        return (task(self._shared, item) for item in items)

    def as_finished(self, task: Task, items: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
        """Each item with its result, or with Lost."""
        return ((item, task(self._shared, item)) for item in items)


def _on_worker(key: str, task: Task, item: Any) -> Any:
    import distributed

    sharing: Any = distributed.get_worker().plugins[key]
    return task(sharing.shared, item)


class _OnCluster(Executor):
    """Only a window of tasks is in flight, which bounds memory. Dask reruns a lost one."""

    def __init__(self, client: Any, key: str) -> None:
        self._client, self._key = client, key

    def _submit(self, task: Task, item: Any) -> Any:
        return self._client.submit(_on_worker, self._key, task, item, pure=False)

    def _window(self) -> int:
        return 2 * sum(self._client.nthreads().values()) + 2

    def in_order(self, task: Task, items: Iterable[Any]) -> Iterator[Any]:
        import distributed

        pending: deque[Any] = deque()
        left = iter(items)
        while True:
            pending.extend(
                self._submit(task, item)
                for item in islice(left, max(self._window() - len(pending), 0))
            )
            if not pending:
                return
            try:
                yield pending.popleft().result()
            except distributed.KilledWorker as error:
                raise ValueError(f"a chunk is lost: {Lost().cause}") from error

    def as_finished(self, task: Task, items: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
        import distributed

        running = distributed.as_completed(
            loop=self._client.loop, with_results=True, raise_errors=False
        )
        pending, left = dict[str, Any](), iter(items)
        while True:
            for item in islice(left, max(2 * self._window() - len(pending), 0)):
                running.add(future := self._submit(task, item))
                pending[future.key] = item
            if not pending:
                return
            for future, result in running.next_batch():
                lost = future.status == "error" and isinstance(
                    future.exception(), distributed.KilledWorker
                )
                if future.status != "finished" and not lost:
                    result = future.result()  # raises what went wrong
                yield pending.pop(future.key), Lost() if lost else result


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Processes that start meanwhile never see it, so only this one answers, and stops them."""
    resource_tracker.ensure_running()  # starting it would unblock the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _local_cluster(stack: ExitStack, workers: int) -> Any:
    import dask
    import distributed

    stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
    scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    with _deaf_to_ctrl_c():
        cluster = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            security=True,  # temporary credentials: a login node has other people's processes
            local_directory=scratch,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            preload=["ttonnx.jobs.campaign"],  # all at once, not each on its first task
            silence_logs=logging.CRITICAL + 1,
        )
        return stack.enter_context(cluster)


@contextmanager
def executor(place: Place, shared: Any) -> Iterator[Executor]:
    """`shared` travels to each worker once, also to those that join later."""
    if (place.workers or 1) == 1 and place.scheduler is None:
        yield Executor(shared)
        return
    import distributed

    class Sharing(distributed.WorkerPlugin):
        def __init__(self, shared: Any) -> None:
            self.shared = shared

    with ExitStack() as stack:
        cluster = place.scheduler or _local_cluster(stack, place.workers or 1)
        try:
            options = {"set_as_default": False, "direct_to_workers": not place.scheduler}
            client = stack.enter_context(distributed.Client(cluster, **options))
        except OSError as error:
            raise ValueError(f"{cluster}: no dask scheduler answers there ({error})") from error
        if not client.nthreads():
            logging.getLogger("ttonnx").info("Waiting for workers to join %s", cluster)
        client.register_plugin(Sharing(shared), key := f"ttonnx-{uuid.uuid4().hex}")
        try:
            yield _OnCluster(client, key)
        finally:
            if place.scheduler and client.status == "running":
                client.unregister_worker_plugin(key)
