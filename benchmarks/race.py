"""Timing contestants in turns, each in processes of its own."""

import os
import signal
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from outcome import command_seconds

Work = Callable[[], int]
Cores = tuple[frozenset[int], ...]
"""For each of several processes that work at once, the cores that it may use."""
Round = list[tuple[int, float]]
"""For each process, its updates and its seconds."""
_works: dict[str, Work] = {}


def two_cores() -> tuple[Cores, Cores]:
    """Two ways to use two cores: one process on both, and one process on each."""
    two = sorted(os.sched_getaffinity(0))[:2]
    return (frozenset(two),), tuple(frozenset([core]) for core in two)


@contextmanager
def pinned(cores: frozenset[int]) -> Iterator[None]:
    """A process that is started within has these cores from the first, in all its threads."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def at_once(
    commands: Sequence[Sequence[object]], cores: Cores, tree: Path | None = None
) -> list[float]:
    """The seconds of each of these Python commands, when they are started together."""

    def seconds(arguments: Sequence[object], own: frozenset[int]) -> float:
        with pinned(own):
            return command_seconds(*arguments, tree=tree)

    with ThreadPoolExecutor(len(commands)) as pool:
        return list(pool.map(seconds, commands, cores))


class Team:
    """Processes that do the same at the same time. They keep their pieces of work by name.

    Between calls they are stopped, since their idle threads would take time from other teams.
    """

    def __init__(self, cores: Cores) -> None:
        self._pools = [ProcessPoolExecutor(1, get_context("spawn")) for _ in cores]
        started = []
        for pool, own in zip(self._pools, cores, strict=True):
            with pinned(own):  # A pool's first job starts its process.
                started.append(pool.submit(os.getpid))
        self._ids = [future.result() for future in started]

    def call(self, function: Callable[..., Any], *arguments: object) -> list[Any]:
        self._signal(signal.SIGCONT)
        futures = [pool.submit(function, *arguments) for pool in self._pools]
        results = [future.result() for future in futures]
        self._signal(signal.SIGSTOP)
        return results

    def begin(self, name: str, begin: Callable[[], Work]) -> None:
        self.call(_begin, name, begin)

    def round(self, name: str, seconds: float) -> Round:
        """Repeat a piece of work for about so long, and at least once."""
        return self.call(_round, name, seconds, len(self._pools) == 1)

    def close(self) -> None:
        self._signal(signal.SIGCONT)
        for pool in self._pools:
            pool.shutdown()

    def _signal(self, number: int) -> None:
        for process in self._ids:
            with suppress(ProcessLookupError):  # Its pool reports one that has crashed.
                os.kill(process, number)


def take_turns(teams: Mapping[str, Team], rounds: int, seconds: float) -> dict[str, list[Round]]:
    """Each team does the work of its name in every round, so that a busy spell slows them all."""
    found: dict[str, list[Round]] = {name: [] for name in teams}
    for _ in range(rounds):
        for name, team in teams.items():
            found[name].append(team.round(name, seconds))
    return found


@dataclass(frozen=True)
class Contestant:
    begin: Callable[[], Work]
    cores: Cores


@dataclass(frozen=True)
class Timing:
    start_up: float
    """The seconds to start a process, import, load the data and build the networks."""
    warm_up: float
    """What the first piece of work takes beyond a later one: compiling and capturing."""
    rates: list[float]
    """Updates per second, in each round."""

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    def against(self, other: "Timing") -> dict[str, Any]:
        """The median `ratio` of the rounds' rates, and its `range`."""
        ratios = [own / theirs for own, theirs in zip(self.rates, other.rates, strict=True)]
        return {"ratio": statistics.median(ratios), "range": (min(ratios), max(ratios))}


def race(contestants: Mapping[str, Contestant], rounds: int, seconds: float) -> dict[str, Timing]:
    teams, firsts, start_ups, found = {}, {}, {}, {}
    with ExitStack() as stack:
        for name, contestant in contestants.items():
            began = time.perf_counter()
            teams[name] = stack.enter_context(closing(Team(contestant.cores)))
            teams[name].begin(name, contestant.begin)
            start_ups[name] = time.perf_counter() - began
            firsts[name] = teams[name].round(name, 0.0)
        for name, own in take_turns(teams, rounds, seconds).items():
            rates = [sum(count / taken for count, taken in each) for each in own]
            counts, times = zip(*firsts[name], strict=True)
            warm_up = max(0.0, max(times) - sum(counts) / statistics.median(rates))
            found[name] = Timing(start_ups[name], warm_up, rates)
    return found


def _begin(name: str, begin: Callable[[], Work]) -> None:
    _works[name] = begin()


def _round(name: str, seconds: float, alone: bool) -> tuple[int, float]:
    """Beside other processes only work that ends in time counts, as later they may have stopped."""
    work, began = _works[name], time.perf_counter()
    total, elapsed = work(), time.perf_counter() - began
    while elapsed < seconds:
        count = work()
        if (now := time.perf_counter() - began) > seconds and not alone:
            break
        total, elapsed = total + count, now
    return total, elapsed
