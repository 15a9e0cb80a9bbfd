"""Timing contestants in turns, each in processes of its own."""

import os
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context

Work = Callable[[], int]
_ROUND_SECONDS = 1.5
_work: Work


@dataclass(frozen=True)
class Contestant:
    begin: Callable[[], Work]
    cores: tuple[frozenset[int], ...]
    """For each of its processes, which work at once, the cores that it may use."""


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

    def ratios(self, other: "Timing") -> list[float]:
        """Round by round, so that a busy spell of the machine slows both."""
        return [own / theirs for own, theirs in zip(self.rates, other.rates, strict=True)]


def race(contestants: Mapping[str, Contestant], rounds: int) -> dict[str, Timing]:
    pools, firsts, timings = {}, {}, {}
    for name, contestant in contestants.items():
        began = time.perf_counter()
        pools[name] = [ProcessPoolExecutor(1, get_context("spawn")) for _ in contestant.cores]
        pairs = zip(pools[name], contestant.cores, strict=True)
        for future in [pool.submit(_begin, contestant.begin, cores) for pool, cores in pairs]:
            future.result()
        timings[name] = time.perf_counter() - began
        firsts[name] = _together(pools[name], 0.0)
    rates: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, own in pools.items():
            rates[name].append(sum(n / seconds for n, seconds in _together(own, _ROUND_SECONDS)))
    found = {}
    for name, own in pools.items():
        counts, seconds = zip(*firsts[name], strict=True)
        warm_up = max(0.0, max(seconds) - sum(counts) / statistics.median(rates[name]))
        found[name] = Timing(timings[name], warm_up, rates[name])
        for pool in own:
            pool.shutdown()
    return found


def _together(pools: list[ProcessPoolExecutor], seconds: float) -> list[tuple[int, float]]:
    return [future.result() for future in [pool.submit(_round, seconds) for pool in pools]]


def _begin(begin: Callable[[], Work], cores: frozenset[int]) -> None:
    global _work
    os.sched_setaffinity(0, cores)
    _work = begin()


def _round(seconds: float) -> tuple[int, float]:
    """Only work that ends in time counts, since later the other processes may have stopped."""
    began = time.perf_counter()
    total, elapsed = _work(), time.perf_counter() - began
    while elapsed < seconds:
        count = _work()
        if (now := time.perf_counter() - began) > seconds:
            break
        total, elapsed = total + count, now
    return total, elapsed
