"""A finished run: its numbers, and its policies. docs/policies.md is the manual."""

import logging
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, TypeAdapter

from cl_orl.config.plugins import plugin_file, stacked
from cl_orl.config.registry import D3RLPY_PREFIX, LEARNERS
from cl_orl.errors import UsageError
from cl_orl.evaluation.outputs import File, output_path
from cl_orl.evaluation.video import VIDEO_FORMATS
from cl_orl.reporting.metrics import metrics
from cl_orl.reporting.result import Result
from cl_orl.reporting.terminal import run_table
from cl_orl.runs.assessments import EstimatedMatrix, Estimates, Evaluation
from cl_orl.runs.folder import RunFolder
from cl_orl.validation import checked

if TYPE_CHECKING:
    from cl_orl.envs.base import Environment
    from cl_orl.evaluation.export import RawPolicy
    from cl_orl.runs.saved_policies import SavedPolicies
    from cl_orl.tasks.plan import Dataset
    from cl_orl.tasks.recorded import RecordedTask

log = logging.getLogger(__name__)

_FQE_STEPS = 20_000
_LIMITS: dict[str, Any] = {
    "episodes": Annotated[int, Field(ge=1, le=10_000)],
    "seed": Annotated[int, Field(ge=0, lt=2**63)],
    "gamma": Annotated[float, Field(gt=0, lt=1)],
    "fqe-steps": Annotated[int, Field(ge=1, le=10**9)],
}


class Run(Result):
    """A finished run: the fields of its result.json, and its saved policies.

    `cl_orl.run` and `cl_orl.load_run` return one. Printing it gives the table of scores.

    Attributes:
        config: Every setting, by its `--set` key.
        provenance: The run's data, code, machine and library versions.
        tasks: The names of the tasks, in order.
        returns: The mean return on each task: one row before training, and one after each task.
        scores: Those returns as scores. A task that was not scored has None.
        curves: Every evaluation, including those in the middle of a task.
        metrics: Performance, forgetting and the others, by name.
        cost: The run's updates, seconds, parameters and bytes.
    """

    folder: Path = Field(exclude=True)
    """The run's folder."""
    algo: Any = Field(None, exclude=True)
    """The user's own learner or config, as given to `load_run`."""
    replay: Any = Field(None, exclude=True)
    """The user's own strategy, as given to `load_run`."""
    dataset: Any = Field(None, exclude=True)
    """The run's sequence, if it was given to `load_run`."""
    data_dir: Path | None = Field(None, exclude=True)
    """The folder of its data files, if it was given to `load_run`."""

    def __str__(self) -> str:
        return run_table(self, shutil.get_terminal_size((100, 0)).columns)

    def __eq__(self, other: object) -> bool:
        """Two are equal if they are the same result in the same folder, however it was opened."""
        if not isinstance(other, Run):
            return NotImplemented
        return (other.folder, other.model_dump()) == (self.folder, self.model_dump())

    def __repr__(self) -> str:
        return f"<Run in {self.folder}>"

    def policy(self, task: int, after: int | None = -1, device: str = "cpu") -> Any:
        """Return a task's policy as a d3rlpy algorithm that takes raw observations.

        Args:
            task: The task's position in the sequence, from 0.
            after: The position of the last task learned: -1 is the end of the run, and None its
                start.
            device: `auto`, `cpu`, `cuda` or `cuda:N`.
        """
        (task,) = self._places(task, after)
        return self._stage(after, device).as_d3rlpy(task)

    def raw_policy(self, task: int, after: int | None = -1) -> "RawPolicy":
        """Return a task's policy on the CPU, as a function of tensors in the task's own units.

        Args:
            task: The task's position in the sequence, from 0.
            after: The position of the last task learned: -1 is the end of the run, and None its
                start.
        """
        (task,) = self._places(task, after)
        return self._stage(after, "cpu").load(task)

    def target_return(self, task: int, after: int | None = -1) -> float:
        """Return the target return of a transformer's policy, for `as_stateful_wrapper`.

        Args:
            task: The task's position in the sequence, from 0.
            after: The position of the last task learned: -1 is the end of the run, and None its
                start.
        """
        (task,) = self._places(task, after)
        return self._stage(after, "cpu").target_return(task)

    def evaluate(
        self,
        task: int | None = None,
        after: int | None = -1,
        *,
        episodes: int | None = None,
        seed: int | None = None,
        device: str = "auto",
    ) -> Evaluation:
        """Play saved policies in their simulators. By default this repeats the run's returns.

        Args:
            task: The task's position in the sequence, from 0. None plays every saved policy.
            after: The position of the last task learned: -1 is the end of the run, and None its
                start.
            episodes: The episodes for each task. The default is the run's `eval_episodes`.
            seed: Seeds the start states and a policy that samples. The default is the run's.
            device: `auto`, `cpu`, `cuda` or `cuda:N`.

        Returns:
            An object whose `tasks` each have a `score`, a `mean_return` and every episode's
            `returns`. Printing it gives a table.
        """
        (episodes, seed), envs = self._episodes(episodes, seed), self._simulators(task, after)
        rows = self._stage(after, device).measure(envs, episodes, seed)
        own = self.returns[self._row(after)]
        differing = [row.name for row in rows if row.mean_return != own[row.task]]
        if differing and not self.action_errors and (episodes, seed) == self._episodes(None, None):
            log.warning(
                "The return on %s is not the one in result.json. The run may have had another "
                "device, processor or version of a library.",
                differing[0],
            )
        return Evaluation(after=self._after(after), seed=seed, episodes=episodes, tasks=rows)

    def estimate(
        self,
        task: int | None = None,
        after: int | None = -1,
        *,
        steps: int | None = None,
        gamma: float | None = None,
        seed: int | None = None,
        device: str = "auto",
    ) -> Estimates:
        """Estimate saved policies' discounted values by fitted Q evaluation, without a simulator.

        Args:
            task: The task's position in the sequence, from 0. None takes every saved policy.
            after: The position of the last task learned: -1 is the end of the run, and None its
                start.
            steps: The updates of Q for each task. The default is 20,000.
            gamma: The discount. The default is the learner's.
            seed: Seeds Q, its batches and a policy that samples. The default is the run's.
            device: `auto`, `cpu`, `cuda` or `cuda:N`.

        Returns:
            An object whose `tasks` each have an `estimated_value`. Printing it gives a table.
        """
        steps, seed = (
            _checked("fqe-steps", steps, _FQE_STEPS),
            _checked("seed", seed, self.config["seed"]),
        )
        gamma = _checked("gamma", gamma, self.config.get("algo.gamma") or 0.99)
        tasks = self._places(task, after)
        rows = self._stage(after, device).estimate(tasks, gamma, steps, seed)
        return Estimates(after=self._after(after), seed=seed, gamma=gamma, steps=steps, tasks=rows)

    def estimate_matrix(
        self,
        *,
        steps: int | None = None,
        gamma: float | None = None,
        seed: int | None = None,
        device: str = "auto",
    ) -> EstimatedMatrix:
        """Call `estimate` after each task, for every task learned so far.

        Args:
            steps: The updates of Q for each task. The default is 20,000.
            gamma: The discount. The default is the learner's.
            seed: Seeds Q, its batches and a policy that samples. The default is the run's.
            device: `auto`, `cpu`, `cuda` or `cuda:N`.

        Returns:
            An object with the `values`, in the shape of `scores`, and their `metrics`.
        """
        options: dict[str, Any] = {"steps": steps, "gamma": gamma, "seed": seed, "device": device}
        count, values = len(self.tasks), list[list[float | None]]()
        for after in range(count):
            tasks = [task for task in self._files(after) if task <= after]
            found = {task: self.estimate(task, after, **options) for task in tasks}
            own = {task: each.tasks[0].estimated_value for task, each in found.items()}
            values.append([own.get(task) for task in range(count)])
        values.insert(0, [None] * count)
        used = found[after].model_dump(include={"seed", "gamma", "steps"})
        return EstimatedMatrix(**used, tasks=self.tasks, values=values, metrics=metrics(values))

    def video(
        self,
        to: File,
        task: int,
        after: int | None = -1,
        *,
        episodes: int | None = None,
        seed: int | None = None,
        device: str = "auto",
        force: bool = False,
    ) -> float:
        """Film the first episode of an evaluation, and return that episode's return.

        Args:
            to: The file to write, which ends in .mp4 or .gif.
            task: The task's position in the sequence, from 0.
            after: The position of the last task learned: -1 is the end of the run, and None its
                start.
            episodes: The size of the evaluation, as in `evaluate`.
            seed: The seed of the evaluation, as in `evaluate`.
            device: `auto`, `cpu`, `cuda` or `cuda:N`.
            force: Whether to replace an existing file.
        """
        path, (episodes, seed) = (
            output_path(to, VIDEO_FORMATS, force),
            self._episodes(episodes, seed),
        )
        ((task, env),) = self._simulators(task, after).items()
        return self._stage(after, device).film(task, env, path, episodes, seed)

    def export(self, to: File, task: int, after: int | None = -1, *, force: bool = False) -> None:
        """Write a task's policy to a file that opens without cl-orl.

        Args:
            to: The file: .d3 for a stock d3rlpy algorithm, or .pt2 for a PyTorch program.
            task: The task's position in the sequence, from 0.
            after: The position of the last task learned: -1 is the end of the run, and None its
                start.
            force: Whether to replace an existing file.
        """
        path, (task,) = output_path(to, (".d3", ".pt2"), force), self._places(task, after)
        self._stage(after, "cpu").export(task, path)

    def _place(self, name: str, index: int) -> int:
        count = len(self.tasks)
        if not -count <= index < count:
            raise UsageError(f"{name} cannot be {index}: this run's tasks are 0 to {count - 1}.")
        return index % count

    def _places(self, task: int | None, after: int | None) -> list[int]:
        """This task, or with None each task whose policy was saved at that stage."""
        saved = list(self._files(after))
        places = saved if task is None else [self._place("task", task)]
        if not places or places[0] not in saved:
            raise UsageError(
                f"This run has eval_tasks={self.config['eval_tasks']}, so at that stage it neither "
                "scored that task nor saved its policy. Choose the last task for --after, or run "
                "again with --set eval_tasks=all."
            )
        return places

    def _files(self, after: int | None) -> dict[int, Path]:
        folder, names = RunFolder(self.folder).policies, self.policies[self._row(after)]
        return {task: folder / Path(name).name for task, name in enumerate(names) if name}

    def _after(self, after: int | None) -> int | None:
        return None if after is None else self._place("after", after)

    def _row(self, after: int | None) -> int:
        """Of `returns` and `policies`."""
        return 0 if after is None else self._place("after", after) + 1

    def _episodes(self, episodes: int | None, seed: int | None) -> tuple[int, int]:
        episodes = _checked("episodes", episodes, self.config["eval_episodes"])
        return episodes, _checked("seed", seed, self.config["seed"])

    def _recorded(self) -> "list[RecordedTask]":
        from cl_orl.tasks.facts import Facts
        from cl_orl.tasks.recorded import RecordedTask

        where = f"In {RunFolder(self.folder).result}, provenance.datasets{{}}".format
        facts = checked(
            TypeAdapter(list[Facts]).validate_python, self.provenance["datasets"], where
        )
        pairs = zip(self.tasks, facts, strict=True)
        return [RecordedTask(name, own, self.dataset, self.data_dir) for name, own in pairs]

    def _simulators(self, task: int | None, after: int | None) -> "dict[int, Environment]":
        recorded, places = self._recorded(), self._places(task, after)
        envs = {place: env for place in places if (env := recorded[place].env)}
        if without := [self.tasks[place] for place in places if place not in envs]:
            advice = f"{without[0]} has no simulator. --fqe estimates its value from its data."
            if not envs:
                raise UsageError(advice)
            log.warning("%s", advice)
        return envs

    def _stage(self, after: int | None, device: str) -> "SavedPolicies":
        files = self._files(after)
        # Only a known name is looked up: a result must never choose a file to import.
        name = self.config["algo"]
        stock = name.startswith(D3RLPY_PREFIX) and "algo" not in self.provenance["plugins"]
        if self.algo is None and not (stock or name in LEARNERS.entries):
            raise UsageError(
                f"This run's algorithm, {name}, needs code that is not in its folder. Give it "
                "again, with --algo or `load_run(folder, algo=...)`."
            )

        import cl_orl.algos  # noqa: F401  (before d3rlpy, to keep it quiet)
        from cl_orl.runs.saved_policies import SavedPolicies

        code = self.algo or name, self.replay
        return SavedPolicies(self, self._recorded(), files, self._after(after), *code, device)


def _checked(option: str, value: Any, default: Any) -> Any:
    validate = TypeAdapter(_LIMITS[option]).validate_python
    return checked(validate, default if value is None else value, lambda key: f"--{option}")


def _anchored(replay: Any) -> list[Any] | None:
    """The parts of a strategy, whose files are then found from any working directory."""
    parts = stacked(replay) if replay else []
    return [str(Path(x).expanduser().absolute()) if plugin_file(x) else x for x in parts] or None


def load_run(
    folder: str | os.PathLike[str],
    algo: Any = None,
    *,
    replay: Any = None,
    dataset: "Dataset | None" = None,
    data_dir: str | os.PathLike[str] | None = None,
) -> Run:
    """Open a finished run. Most runs need only their folder, and a message asks for any more.

    Args:
        folder: The run's folder, which has its result.json.
        algo: The learner or config, if it is your own. A folder holds no code.
        replay: The strategy, if its policies use classes of your own.
        dataset: The run's sequence, if its simulators or data cannot be made from the result.
        data_dir: The folder of the data files, if they have moved.
    """
    own = RunFolder(Path(folder).expanduser().absolute())
    if own.checkpoint.exists() and not own.result.exists():
        raise UsageError(f"The run in {own.path} has not finished. Use `cl-orl resume`.")
    is_name = isinstance(algo, str) and not plugin_file(algo)
    run = Run.read(
        own.result,
        folder=own.path,
        # Each is given even as None, or a key of that name in the file would stand in for it.
        algo=None if is_name else algo,
        replay=_anchored(replay),
        dataset=dataset,
        data_dir=data_dir and Path(data_dir).expanduser().absolute(),
    )
    if is_name and algo != run.config["algo"]:
        raise UsageError(
            f"This run's learner is {run.config['algo']}, not {algo}. Only one of your own needs "
            "--algo, as file.py:Class."
        )
    return run
