"""A whole search: from the methods' spaces, through the rounds of trials, to `best.json`."""

import logging
from importlib.metadata import version
from typing import TYPE_CHECKING

from cl_orl.errors import UsageError
from cl_orl.files import writing
from cl_orl.reporting.result import FORMAT, write_json
from cl_orl.reporting.tuning_runs import TUNING_MARK, TUNING_SEEDS
from cl_orl.runs.progress import Display
from cl_orl.sweeps.grid import check_size
from cl_orl.sweeps.tuning.best import NotWritableError, as_file, best_sweep, replace_file
from cl_orl.sweeps.tuning.methods import Method
from cl_orl.sweeps.tuning.outcome import Tuning, record_of, spaces_table
from cl_orl.sweeps.tuning.proposals import Proposer, rounds
from cl_orl.sweeps.tuning.rounds import TrialRunner
from cl_orl.sweeps.tuning.spaces import search_spaces
from cl_orl.sweeps.tuning.trials import Search
from cl_orl.sweeps.workers import Workers

if TYPE_CHECKING:
    from cl_orl.sweeps.tuning.api import TuneOptions

log = logging.getLogger(__name__)

BEST, TRIALS, RUNS = "best.json", "trials.json", "trials"


class Tuner:
    """Gives each method that has something to tune the same number of trials.

    Making one checks every method and every range, and trains nothing.
    """

    def __init__(self, methods: list[Method], how: "TuneOptions", display: Display) -> None:
        self._how, self._out = how, how.out.expanduser()
        self._seeds = TUNING_SEEDS[: how.tuning_seeds]
        spaces = search_spaces(methods, how.search, how.space or {})
        self._searches = [Search(method, space) for method, space in spaces.items()]
        self._tuned = [search for search in self._searches if search.space]
        self._runs = how.trials * len(self._seeds) * sum(len(x.method.plans) for x in self._tuned)
        check_size(self._runs)
        self._folder = self._out.absolute() / RUNS
        self._runner = TrialRunner(self._folder, self._seeds, how.retries, display)
        updates = {method: self._runner.updates_of_a_trial(method) for method in methods}
        self._updates = how.trials * sum(updates[search.method] for search in self._tuned)
        for search in self._searches:
            _warn_of_undeclared(search)
        try:
            as_file(best_sweep(self._searches), self._out)
        except NotWritableError as error:
            log.warning(
                "A sweep file cannot name %s, so there will be no %s. Make the final runs with "
                "cl_orl.sweep(**tuning.best).",
                *(error, BEST),
            )

    def preview(self) -> Tuning:
        """The search spaces, without any trial."""
        self._announce()
        return Tuning(self._searches, best_sweep(self._searches), None)

    def run(self, workers: Workers) -> Tuning:
        """Make every trial that is not finished yet, and write the files."""
        log.info("%s", spaces_table(self._searches))
        self._announce()
        self._claim_folder()
        how = self._how
        proposers = {x: Proposer(x.space, x.method.defaults, how.sampler) for x in self._tuned}
        sizes = rounds(how.trials, how.sampler)
        for number, size in enumerate(sizes, 1):
            if len(sizes) > 1:
                log.info("Round %d of %d", number, len(sizes))
            proposed = [
                (search, values)
                for search, proposer in proposers.items()
                for values in proposer.propose(size, search.trials)
            ]
            trials = self._runner.run([(x.method, values) for x, values in proposed], workers)
            for (search, _), trial in zip(proposed, trials, strict=True):
                search.trials.append(trial)
            self._write_trials()
        return self._write_best()

    def _announce(self) -> None:
        log.info(
            "Trials: %d a method, which is at most %s runs and %s updates, in %s",
            *(self._how.trials, f"{self._runs:,}", f"{self._updates:,}", self._folder),
        )

    def _claim_folder(self) -> None:
        """Mark the folder of the runs, so that reports pass over it."""
        mark, record = self._folder / TUNING_MARK, self._out / TRIALS
        with writing(self._out):
            if any(self._folder.glob("*")) and not mark.exists():
                raise UsageError(f"Tuning did not make {self._folder}. Use another --out.")
            if record.exists() and b'"optuna":' not in record.read_bytes():
                raise UsageError(f"Tuning did not make {record}. Use another --out.")
            self._folder.mkdir(parents=True, exist_ok=True)
            mark.touch()

    def _write_trials(self) -> None:
        content = {
            "format": FORMAT,
            "sampler": self._how.sampler,
            "optuna": version("optuna"),
            "seeds": list(self._seeds),
            "methods": list(map(record_of, self._searches)),
        }
        with writing(self._out):
            write_json(self._out / TRIALS, content)

    def _write_best(self) -> Tuning:
        best, path = best_sweep(self._searches), self._out / BEST
        try:
            text = as_file(best, self._out)
        except NotWritableError:
            text = None
        if kept := replace_file(path, text):
            log.warning("The earlier %s is now %s.", BEST, kept)
        return Tuning(self._searches, best, None if text is None else path)


def _warn_of_undeclared(search: Search) -> None:
    """Name the settings that a user's strategy adds without saying whether to search them."""
    for prefix, plugin in search.method.strategy_plugins.items():
        members = [name for cls in plugin.own_classes for name in vars(cls)]
        keys = [prefix + name for name in members if prefix + name in search.method.defaults]
        decided = {*search.space, *search.method.options.set}
        if "search_space" not in members and (left := [k for k in keys if k not in decided]):
            log.warning(
                "%s declares no `search_space`, so tuning leaves out %s. Declare one, or use "
                "--space %s=LOW..HIGH.",
                *(plugin.name, ", ".join(left), left[0]),
            )
