"""A worker process on this machine: one piece of work at a time, or several in threads."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from itertools import count
from multiprocessing import connection

from joblib.externals.loky import ProcessPoolExecutor, process_executor

Work = Callable[[], None]

_MOST_THREADS, _SECONDS_PER_LOOK = 1024, 0.1


class WorkerProcess:
    """A process that makes jobs. If it dies, they fail, and a new process takes its place."""

    def __init__(self, environment: dict[str, str]) -> None:
        # Nothing is sent through this pipe. On every platform, it closes when this process ends.
        self._lifeline, self._own_end = connection.Pipe(duplex=False)
        self._environment = environment
        self._pool = self._new_pool()
        self._relays = ThreadPoolExecutor(_MOST_THREADS)
        self._futures: list[Future[None]] = []

    def start(self, work: Work, *, in_thread: bool) -> "Future[None]":
        try:
            future = self._submit(work, in_thread)
        except RuntimeError:  # The process has died.
            self._pool = self._new_pool()
            future = self._submit(work, in_thread)
        self._futures = [other for other in self._futures if not other.done()] + [future]
        return future

    def close(self) -> None:
        """End the process. A job that is under way is left to save its checkpoint."""
        self._relays.shutdown()
        self._pool.shutdown(kill_workers=all(future.done() for future in self._futures))
        self._lifeline.close()
        self._own_end.close()

    def _submit(self, work: Work, in_thread: bool) -> "Future[None]":
        if in_thread:
            return self._relays.submit(_relay, self._pool, self._pool.submit(_begin, work))
        future: Future[None] = self._pool.submit(work)
        return future

    def _new_pool(self) -> ProcessPoolExecutor:
        pool = ProcessPoolExecutor(
            1, initializer=_serve, initargs=(self._lifeline,), env=self._environment
        )
        pool.submit(_warm_up)
        return pool


def _relay(pool: ProcessPoolExecutor, begun: "Future[int]") -> None:
    """Wait for a thread of the process, and raise what it raised."""
    while not pool.submit(_has_ended, begun.result()).result():
        time.sleep(_SECONDS_PER_LOOK)


# The rest runs in the worker.
_threads, _numbers = ThreadPoolExecutor(_MOST_THREADS), count()
_begun: dict[int, "Future[None]"] = {}


def _begin(work: Work) -> int:
    number = next(_numbers)
    _begun[number] = _threads.submit(work)
    return number


def _has_ended(number: int) -> bool:
    if ended := _begun[number].done():
        _begun.pop(number).result()
    return ended


def _serve(lifeline: connection.Connection) -> None:
    # Ctrl-C reaches every process. A run handles it, and an idle worker waits for the sweep.
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    # loky would take a job's 300 MB for a leak, and end the process with any threads' jobs in it.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize

    def end_with_parent() -> None:
        connection.wait([lifeline])
        os._exit(1)  # The sweep was killed, and its runs go back to their last checkpoints.

    threading.Thread(target=end_with_parent, daemon=True).start()


def _warm_up() -> None:
    import_module("cl_orl.algos")
    import_module("cl_orl.runs.prepared")
