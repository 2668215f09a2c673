"""Where tasks run: in this process, or on a dask cluster. Results come back in order."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

_LOCAL_SETTINGS = {
    # Dask makes glibc hand memory back at once, so that every array pays for its pages again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}


@contextmanager
def mapper(workers: int = 1, scheduler: str | None = None) -> Iterator[Mapper]:
    if workers == 1 and scheduler is None:
        yield map
        return
    import dask
    import distributed

    with ExitStack() as stack:
        cluster: Any = scheduler
        if scheduler is None:
            stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
            cluster = stack.enter_context(
                distributed.LocalCluster(
                    n_workers=workers,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                    preload=["ttonnx.job"],  # all at once, not each on its first task
                    silence_logs=logging.CRITICAL,
                )
            )
        try:
            client = stack.enter_context(
                distributed.Client(
                    cluster, set_as_default=False, direct_to_workers=scheduler is None
                )
            )
        except OSError as error:
            raise ValueError(f"{scheduler}: no dask scheduler answers there ({error})") from error
        if not client.nthreads():
            logging.getLogger("ttonnx").info("Waiting for workers to join %s", scheduler)
        try:
            yield partial(_map_in_order, client)
        except distributed.KilledWorker as error:
            raise ValueError(
                f"workers keep dying on one chunk; try a smaller --chunk-size ({error})"
            ) from error


def _map_in_order(
    client: Any, function: Callable[[Any], Any], tasks: Iterable[Any]
) -> Iterator[Any]:
    """Only a window of tasks is in flight, which bounds memory. Dask reruns a lost one."""
    pending: deque[Any] = deque()
    for task in tasks:
        pending.append(client.submit(function, task, pure=False))
        if len(pending) > 2 * sum(client.nthreads().values()) + 1:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
