"""The policies of one stage of a finished run, and what can be done with them."""

import io
import itertools
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cl_orl.algos.common.return_conditioned import ReturnConditioned
from cl_orl.config.learners import choose_learner
from cl_orl.config.plugins import load_plugin, stacked
from cl_orl.config.registry import STRATEGIES
from cl_orl.core.policy import LearnerPolicy, Policy
from cl_orl.envs.base import Environment
from cl_orl.envs.cameras import camera
from cl_orl.envs.rollouts import Measures
from cl_orl.errors import UsageError
from cl_orl.evaluation.evaluator import Evaluator
from cl_orl.evaluation.export import RawPolicy, as_d3rlpy, as_d3rlpy_transformer, program
from cl_orl.evaluation.fqe import Estimator
from cl_orl.evaluation.outputs import output
from cl_orl.evaluation.video import video_writer
from cl_orl.reporting.result import Result
from cl_orl.resources import within_free_memory
from cl_orl.runs.assessments import Estimated, Measured
from cl_orl.runs.run_code import text_hash
from cl_orl.tasks.facts import scored_measure
from cl_orl.tasks.recorded import RecordedTask
from cl_orl.tasks.sequence import score
from cl_orl.training.checkpoint.policy_files import PolicyFiles
from cl_orl.training.devices import choose_device, cpu_threads, default_threads, full_precision

log = logging.getLogger(__name__)

_PICTURES_PER_SECOND = 25


class SavedPolicies:
    """The policies that a run scored at one stage, read from their files when they are needed.

    Args:
        files: `files[j]` holds the policy of task j.
        after: The task that had just been learned, or None before any.
        algo: The run's learner, as `--algo` names it.
        replay: The run's strategy, if the policies need classes from its file.
    """

    def __init__(
        self,
        result: Result,
        tasks: list[RecordedTask],
        files: dict[int, Path],
        after: int | None,
        algo: Any,
        replay: Any,
        device: str,
    ) -> None:
        self._tasks, self._paths, self._device = tasks, files, choose_device(device)
        self._chosen, self._replay, self._after = choose_learner(algo), replay, after
        plugin, recorded = self._chosen.plugin, result.provenance["plugins"].get("algo")
        if recorded and recorded not in (plugin.fingerprint.sha256, text_hash(plugin)):
            log.warning("The code of %s is not what the run used.", self._chosen.plugin.name)
        self._config, _ = self._chosen.configure(result.config)
        # Only a built-in name is looked up: a result must never choose a file to import.
        names = str(result.config["replay"]).split("+")
        self._built_in_parts = [name for name in names if name in STRATEGIES.built_in]
        self._files: PolicyFiles | None = None
        self._loaded: dict[Path, Policy] = {}

    def as_d3rlpy(self, task: int) -> Any:
        if (policy := self.load(task)).has_history():
            if transformer := as_d3rlpy_transformer(policy, self._opened(task)):
                return transformer
            raise UsageError(
                "This policy needs its episode's past, and no d3rlpy algorithm acts as it does. "
                "Play it with `evaluate`, or export it to a .pt2 file."
            )
        return as_d3rlpy(policy, self._opened(task))

    def target_return(self, task: int) -> float:
        policy = self.load(task).policy
        if isinstance(policy, LearnerPolicy) and isinstance(policy.learner, ReturnConditioned):
            return policy.learner.target_return(policy.task)
        raise UsageError(f"This {self._chosen.plugin.name} policy has no target return.")

    def measure(self, envs: dict[int, Environment], episodes: int, seed: int) -> list[Measured]:
        policies = {task: self.load(task).policy for task in envs}
        with within_free_memory(), full_precision():
            measures = self._evaluator(envs, seed).measures(policies, episodes)
        return [self._measured(task, own) for task, own in measures.items()]

    def estimate(self, tasks: list[int], gamma: float, steps: int, seed: int) -> list[Estimated]:
        estimator, rows = Estimator(gamma, steps, seed), []
        for task in tasks:  # Data that is missing shows now, and not after the first fits.
            if not self._tasks[task].load().has_rewards:
                raise UsageError(f"FQE needs rewards, and {self._tasks[task].name} has none.")
        for task in tasks:
            raw, data = self._without_history(task), self._tasks[task].load()
            log.info("Estimating the value of %s.", self._tasks[task].name)
            with within_free_memory(), full_precision(), cpu_threads(default_threads()):
                value = estimator.value(raw.policy, raw.layout, task, raw.scaler, data)
            if not min(data.rewards.min(), 0) <= value * (1 - gamma) <= max(data.rewards.max(), 0):
                log.warning(
                    "%s: the data's rewards cannot add up to this estimate. Do not trust it.",
                    self._tasks[task].name,
                )
            rows.append(Estimated(**self._row(task), estimated_value=value))
        return rows

    def film(self, task: int, env: Environment, path: Path, episodes: int, seed: int) -> float:
        """Write the first of so many episodes as a video in real time, and give its return."""
        policy = self.load(task).policy
        with camera(env) as view:
            stride = max(1, round(view.steps_per_second / _PICTURES_PER_SECOND))
            with video_writer(path, view.steps_per_second / stride) as add, full_precision():
                steps = itertools.count()

                def see(state: Any) -> None:
                    if next(steps) % stride == 0:
                        add(view.picture(state))

                return self._evaluator({task: view.env}, seed).watch(policy, task, episodes, see)

    def export(self, task: int, path: Path) -> None:
        policy = self.load(task)
        with output(path) as scratch:
            if path.suffix == ".pt2":
                # In memory first, because PyTorch aborts the process if a write fails.
                torch.export.save(program(policy), content := io.BytesIO())
                scratch.write_bytes(content.getbuffer())
            elif _is_stock(algo := self.as_d3rlpy(task)):
                algo.save(str(scratch))
            else:
                raise UsageError(
                    f"d3rlpy has no algorithm that acts as this {self._chosen.plugin.name} policy "
                    f"does. Export it as a PyTorch program, to {path.with_suffix('.pt2')}."
                )

    def _opened(self, task: int) -> PolicyFiles:
        """What reads the run's policies, once this task's file is known to exist."""
        if not (path := self._paths[task]).is_file():
            raise UsageError(f"There is no {path}. Copy the run's whole folder, with policies/.")
        if self._files is None:
            parts = stacked(self._replay) if self._replay else self._built_in_parts
            strategies = (load_plugin(STRATEGIES, part).cls for part in parts)
            self._files = PolicyFiles.of_file(
                path, self._chosen.cls, self._config, strategies, self._device
            )
        return self._files

    def load(self, task: int) -> RawPolicy:
        files, bounds = self._opened(task), self._tasks[task].facts.action_bounds
        if (path := self._paths[task]) not in self._loaded:
            self._loaded[path] = files.load(path, task)
        learner = files.bare_learner(self._loaded[path])  # Its one file serves every task.
        policy = self._loaded[path] if learner is None else LearnerPolicy(learner, task)
        return RawPolicy(
            policy, files.layout, task, files.scaling.scaler(task, self._after), bounds
        )

    def _without_history(self, task: int) -> RawPolicy:
        if (policy := self.load(task)).has_history():
            raise UsageError(
                "FQE sees one observation at a time, but this policy needs its episode's "
                "past. Play it with `evaluate`, or export it to a .pt2 file."
            )
        return policy

    def _evaluator(self, envs: dict[int, Environment], seed: int) -> Evaluator:
        files = self._opened(next(iter(envs)))
        every = [envs.get(task) for task in range(len(self._tasks))]
        scalers = files.scaling.scalers(self._after)
        return Evaluator(every, files.layout, scalers, seed, default_threads())

    def _row(self, task: int) -> dict[str, Any]:
        recorded = self._tasks[task]
        return {"task": task, "name": recorded.name, "origin": recorded.facts.origin}

    def _measured(self, task: int, measures: Measures) -> Measured:
        returns = measures["return"]
        mean, count = float(returns.mean()), len(returns)
        references = self._tasks[task].facts.references
        return Measured(
            **self._row(task),
            score=score(float(measures[scored_measure(references)].mean()), references),
            references=references,
            is_metaworld_v2=self._tasks[task].facts.is_metaworld_v2,
            mean_return=mean,
            standard_error=np.std(returns, ddof=1) / math.sqrt(count) if count > 1 else None,
            returns=returns.tolist(),
            measures={name: own.tolist() for name, own in measures.items()},
        )


def _is_stock(algo: object) -> bool:
    """Whether it is one of d3rlpy's own algorithms, which opens without cl-orl."""
    return type(algo).__module__.startswith("d3rlpy.")
