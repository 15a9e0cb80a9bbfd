"""The threads that share each kernel's work, and that give way when the cores are busy.

OpenMP's threads spin while they wait for each other, so two runs on the same cores stall one
another. Here the calling thread offers a share to each helper through a mailbox, and does any
share itself that has not been taken by the time its own is done. Whoever waits yields its core.
A kernel's numbers do not depend on how its work is shared.
"""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cl_orl.kernels.compiler import address_of
from cl_orl.kernels.language import (
    INT,
    Value,
    Variable,
    call,
    compute,
    constant,
    emit,
    integer,
    loop,
    repeat_while,
    when,
)

native_function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)

# The team's memory is a line of the cache for the job, and then one for each helper's mailbox.
_LINE = 16
_THREADS, _STOP, _KERNEL, _ARGUMENTS = range(4)
_IDLE, _OFFERED, _TAKEN = range(3)
_SPINS_BETWEEN_YIELDS, _SPINS_BEFORE_SLEEP, _SLEEP_MICROSECONDS = 32, 32_000, 500


class Team:
    """The calling thread and its helpers. `run(kernel, arguments)` takes two addresses."""

    def __init__(self, threads: int) -> None:
        self.memory = (ctypes.c_int64 * (_LINE * threads))(threads)
        self.least_size = 0
        """Callers give it only jobs of at least this size."""
        self._lead = native_function(address_of(_lead))

    def run(self, kernel: int, arguments: int) -> None:
        self._lead(self.memory, kernel, arguments)


@contextmanager
def team_of(threads: int) -> Iterator[Team]:
    team, helper = Team(threads), native_function(address_of(_help))
    helpers = [
        threading.Thread(target=helper, args=(team.memory, share, 0), daemon=True)
        for share in range(1, threads)
    ]
    try:
        for thread in helpers:
            thread.start()
        yield team
    finally:
        team.memory[_STOP] = 1
        for thread in filter(threading.Thread.is_alive, helpers):
            thread.join()


def _lead(memory: Value, kernel: Value, arguments: Value) -> None:
    threads = _read(memory, _THREADS)
    _write(memory, _KERNEL, kernel)
    _write(memory, _ARGUMENTS, arguments)
    for share in loop(threads, start=1):
        _write(memory, share * _LINE, _OFFERED)
    _work(memory, integer(0))
    for share in loop(threads, start=1):
        _take_if_offered(memory, share)
    for share in loop(threads, start=1):
        spins = Variable(integer(0))
        with repeat_while(lambda share=share: _read(memory, share * _LINE) > _IDLE):
            _wait(spins)


def _help(memory: Value, share: Value, _: Value) -> None:
    spins = Variable(integer(0))
    with repeat_while(lambda: _read(memory, _STOP).equals(0)):
        with when(_read(memory, share * _LINE).equals(_OFFERED)):
            _take_if_offered(memory, share)
            spins.value = integer(0)
        _wait(spins)
        with when(spins.value > _SPINS_BEFORE_SLEEP):
            call("i32", "usleep", constant(_SLEEP_MICROSECONDS, "i32"))


def _take_if_offered(memory: Value, share: Value) -> None:
    place = _word(memory, share * _LINE)
    swap = compute("{i64, i1}", f"cmpxchg {place}, i64 {_OFFERED}, i64 {_TAKEN} acq_rel acquire")
    with when(compute("i1", f"extractvalue {swap}, 1")):
        _work(memory, share)
        _write(memory, share * _LINE, _IDLE)


def _work(memory: Value, share: Value) -> None:
    kernel, arguments = (
        _read(memory, word).converted("inttoptr", "ptr") for word in (_KERNEL, _ARGUMENTS)
    )
    emit(f"call void {kernel.name}({arguments}, {share}, {_read(memory, _THREADS)})")


def _wait(spins: Variable) -> None:
    call("void", "llvm.x86.sse2.pause")
    spins.value += 1
    with when((spins.value % _SPINS_BETWEEN_YIELDS).equals(0)):
        call("i32", "sched_yield")


def _word(memory: Value, index: Value | int) -> Value:
    return memory.at(index * 2)


def _read(memory: Value, index: Value | int) -> Value:
    return compute(INT, f"load atomic i64, {_word(memory, index)} acquire, align 8")


def _write(memory: Value, index: Value | int, value: Value | int) -> None:
    emit(f"store atomic {integer(value)}, {_word(memory, index)} release, align 8")
