"""Processes that start at once, as forks of a server which has imported the large libraries.

A new interpreter spends several seconds on those. A fork still imports cl-orl for itself, and has
the test's folder, environment and path. A test of what happens as the libraries are imported, or
as Python starts or exits, needs `subprocess` instead, which is also what Windows gets.
"""

import atexit
import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
from concurrent import futures

CAN_FORK = sys.platform == "linux"
_LIBRARIES = ["torch", "d3rlpy", "distributed", "pytest"]
_server = multiprocessing.get_context("forkserver" if CAN_FORK else "spawn")
_server.set_forkserver_preload(_LIBRARIES)


class Fork(_server.Process):
    """It takes `env` as loky's processes do."""

    def __init__(self, env=None, **options):
        super().__init__(**options)
        self._environment = os.environ | (env or {})

    def run(self):
        gc.freeze()
        os.environ.clear()
        os.environ.update(self._environment)
        super().run()


class ForkContext(type(_server)):
    """For a pool of such processes."""

    Process = Fork


def start_python(*arguments, cwd=None):
    """`python -m module ...` or `python -c code ...`, with its output piped as text."""
    arguments = list(map(str, arguments))
    if CAN_FORK:
        return _Command(arguments, cwd)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *arguments], cwd=cwd, text=True, **pipes)


def python_output(*arguments):
    """What such a command prints. It has to succeed."""
    with start_python(*arguments) as process:
        printed, errors = process.communicate()
    assert process.returncode == 0, errors
    return printed


class _Command:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, cwd):
        ours, theirs = zip(*(_server.Pipe(duplex=False) for _ in range(2)), strict=True)
        self._process = Fork(target=_execute, args=(arguments, cwd, theirs))
        self._process.start()
        self.pid = self._process.pid
        for end in theirs:
            end.close()
        readers = futures.ThreadPoolExecutor(2)
        self._texts = [readers.submit(_read_to_the_end, end) for end in ours]
        readers.shutdown(wait=False)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.wait()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self):
        self._process.join()

    def communicate(self, timeout=None):
        """It waits for every process that holds the pipes, so for the command's children too."""
        try:
            texts = [text.result(timeout) for text in self._texts]
        except futures.TimeoutError:
            raise subprocess.TimeoutExpired("python", timeout) from None
        self.wait()
        return texts

    def send_signal(self, number):
        os.kill(self.pid, number)

    def kill(self):
        self._process.kill()


def _read_to_the_end(end):
    with end, open(end.fileno(), closefd=False) as pipe:
        return pipe.read()


def _execute(arguments, cwd, pipes):
    for number, pipe in enumerate(pipes, 1):
        os.dup2(pipe.fileno(), number)
        pipe.close()
    # The server's streams take themselves for files, in which they can seek.
    sys.stdout, sys.stderr = (os.fdopen(n, "w", buffering=1, closefd=False) for n in (1, 2))
    os.chdir(cwd or ".")
    sys.path[:0] = ["", *os.environ["PYTHONPATH"].split(os.pathsep)]
    flag, program, *sys.argv[1:] = arguments
    try:
        if flag == "-m":
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            exec(program, {"__name__": "__main__"})
    finally:
        atexit._run_exitfuncs()
