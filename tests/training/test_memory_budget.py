"""Rule 1: kept rows are found in any container, and all that a strategy holds is counted."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import cl_orl
from cl_orl import Group, Replay, Strategy, UsageError
from cl_orl.testing.miniature import learn
from cl_orl.testing.small import settings_for
from cl_orl.training.rules.held_rows import LooseRows
from tests.helpers import eager_if_short, short_episodes, small_settings

pytestmark = [short_episodes, eager_if_short]


def in_a_module(table):
    module = torch.nn.Linear(2, 2)
    module.register_buffer("table", table.clone())
    return module


def shuffled(table):
    return table[torch.randperm(len(table))]


CONTAINERS = {
    "tensor": lambda x: x.clone(),
    "array": lambda x: x.numpy().copy(),
    "float64": lambda x: x.double().numpy(),
    "float16": lambda x: shuffled(x).half(),
    "bfloat16": lambda x: x.bfloat16(),
    "lists": lambda x: x.tolist(),
    "tuples by row": lambda x: {i: tuple(row) for i, row in enumerate(x.tolist())},
    "tensors by row": lambda x: [row.clone() for row in shuffled(x)],
    "tensors by column": lambda x: [column.clone() for column in x.T],
    "transposed": lambda x: shuffled(x).T.contiguous(),
    "flat": lambda x: shuffled(x).flatten(),
    "padded": lambda x: torch.nn.functional.pad(x, (1, 2, 0, 500)),
    "module": in_a_module,
    "parameter": lambda x: torch.nn.Parameter(x.clone()),
}


def keeping(keep):
    class Keeps(Strategy):
        def end_task(self, task, learner):
            self.kept = keep(task)

    return Keeps


def miniature(replay):
    """Three tasks of 48 rows, with a memory of 10."""
    return learn(settings_for("bc", replay, None, {}))


def test_plain_tensors_of_a_whole_task_do_not_pass_a_small_memory(run):
    hoarder = keeping(lambda task: (task.data.observations, task.data.actions))
    with pytest.raises(UsageError, match=r"Keeps holds \d+ transitions .* --memory allows 10"):
        run(replay=hoarder, memory=10)
    run(replay=hoarder, memory=600, steps=2)


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_rows_count_in_any_container(container):
    def first(count):
        def keep(task):
            rows = task.data[:count]
            return list(map(container, (rows.observations, rows.actions, rows.next_observations)))

        return keeping(keep)

    miniature(first(10))
    with pytest.raises(UsageError, match="after task 0, but --memory allows 10"):
        miniature(first(48))


@pytest.mark.parametrize(
    "keep",
    [
        lambda task: task.data.observations.clone(),
        lambda task: task.data.observations[:2],
        lambda task: task.data.observations.clone().numpy()[:2],
        lambda task: task.data.observations.numpy().copy()[:2],
        lambda task: torch.cat([task.data.observations, task.data.actions], 1)[:11].clone(),
        lambda task: replace(task.data[:5], labels={"all": task.data.observations.clone()}),
    ],
    ids=["states", "view", "array of a tensor", "array view", "one too many", "labels"],
)
def test_rows_count_wherever_they_stay_alive(keep):
    with pytest.raises(UsageError, match="--memory allows 10"):
        miniature(keeping(keep))


def test_models_and_statistics_are_not_rows():
    def keep(task):
        states, model = task.data.observations, torch.nn.Linear(48, 5)
        weights = torch.randn(200_000)
        summaries = states.mean(0), states.T.cov(), *states.aminmax(dim=0), states.norm(dim=1)
        return model, summaries, weights, weights.bfloat16(), weights.sign(), torch.zeros(48, 5)

    assert miniature(keeping(keep)).memory_bytes > 2_000_000


def on_a_grid(width, actions, grid, seed):
    """With a `grid`, values repeat, as in a maze or under bang-bang control."""
    torch.manual_seed(seed)
    walk, moves, weights = torch.randn(2001, width), torch.randn(2000, actions), torch.randn(50_000)
    if grid:
        walk, moves = (walk * grid).round(), (moves * grid).round()
    data = cl_orl.Batch(walk[:-1], moves, moves[:, 0], walk[1:], moves[:, 0], 0)
    return data, [weights, weights.bfloat16(), weights.sign()]


def loose_rows(data, tensors, batches=()):
    search = LooseRows(tensors, batches)
    search.look_for(data)
    return search.count


GRIDS = st.sampled_from([0, 1, 4, 20, 50])


@given(st.integers(1, 8), st.integers(1, 3), GRIDS, st.integers(1, 60))
@example(8, 3, 20, 11)
def test_rows_within_the_budget_and_large_models_never_count_for_more(width, actions, grid, kept):
    data, models = on_a_grid(width, actions, grid, seed=width + kept)
    rows = data.subset(kept)
    held = [rows.observations, rows.actions, rows.next_observations, *models]
    assert loose_rows(data, held) <= kept
    assert loose_rows(data, held, [rows]) == 0


@pytest.mark.parametrize("grid", [20, 50])
def test_a_hoard_of_quantised_rows_is_still_found(grid):
    data, models = on_a_grid(8, 3, grid, seed=0)
    assert 150 < loose_rows(data, [data.observations[:400].clone(), *models]) <= 200


def test_a_saturated_actor_s_labels_are_not_taken_for_bang_bang_actions():
    torch.manual_seed(0)
    states, moves = torch.randn(2001, 4), torch.randn(2000, 6).sign()
    moves[:, 0], moves[:, -1] = 1, -1  # So that no action is another one reversed.
    moves[:, 1:4] = torch.randn(2000, 3).round().clamp(-1, 1)
    data = cl_orl.Batch(states[:-1], moves, moves[:, 0], states[1:], moves[:, 0], 0)
    rows = replace(data[:40], labels={"actor": moves[40:80].clone()})
    assert loose_rows(data, [*rows.columns.values(), rows.labels["actor"]], [rows]) == 0


@pytest.mark.parametrize("grid", [1, 20])
@pytest.mark.parametrize(("replay", "select"), [("bc", "random_episode"), ("distill+ewc", None)])
def test_a_full_memory_of_quantised_rows_is_accepted(run, replay, select, grid):
    data, _ = on_a_grid(3, 1, grid, seed=19)
    columns = {name: column.numpy() for name, column in data.columns.items()}
    columns |= {"actions": (columns["actions"] / grid).clip(-1, 1), "terminals": np.zeros(2000)}
    np.savez("grid.npz", **columns, timeouts=np.arange(2000) % 100 == 99)
    tasks = [{"name": name, "env": "Pendulum-v1", "data": "grid.npz"} for name in "abc"]
    Path("grid.json").write_text(json.dumps({"name": "grid", "tasks": tasks}))
    result = run("grid.json", algo="bc", replay=replay, select=select, memory_total=11, steps=2)
    assert result.cost["memory_bytes"] > data[:11].nbytes


def test_loose_rows_count_on_top_of_those_in_batches():
    def keep(first):
        return keeping(lambda task: (task.data[:10], task.data[first : first + 10].actions))

    miniature(keep(0))  # The same transitions twice are no more of them.
    with pytest.raises(UsageError, match="holds 20 transitions after task 0"):
        miniature(keep(20))


def test_loose_rows_of_earlier_tasks_still_count():
    class Grows(Strategy):
        def end_task(self, task, learner):
            new = task.data[: 10 * (task.index + 1)].actions
            self.kept = [*getattr(self, "kept", []), new]

    with pytest.raises(
        UsageError, match="holds 30 transitions after task 1, but --memory allows 20"
    ):
        miniature(Grows)


@pytest.mark.parametrize(
    ("keep", "nbytes"),
    [
        (lambda task: torch.zeros(1000)[:1], 4000),
        (lambda task: np.zeros((100, 10))[3:5, ::2], 8000),
        (lambda task: [whole := np.zeros(100), whole[10:], whole.T], 800),
        (lambda task: tuple(range(100)), 800),
        (lambda task: set(range(100)), 800),
        (lambda task: {str(n): 0.5 for n in range(100)}, 800),
    ],
    ids=["view", "array view", "shared arrays", "tuple", "set", "dict"],
)
def test_carried_bytes_count_every_container_and_survive_a_checkpoint(keep, nbytes, tmp_path):
    class KeepsOnce(Strategy):
        def begin_task(self, task, learner):
            if task.index == 0:
                self.kept = keep(task)

    settings = settings_for("bc", KeepsOnce, None, {})
    assert learn(settings).memory_bytes == nbytes
    assert learn(settings, checkpoint=tmp_path / "checkpoint").memory_bytes == nbytes


def test_generated_rows_count_in_the_peak_but_are_not_carried(run):
    cost = run(replay="generative", set={"replay.width": 8}).cost
    rows = 600 * 4 * (20 + 6 + 1 + 20 + 1 + 6 + 2)
    assert cost["peak_bytes"] == pytest.approx(cost["memory_bytes"] + rows, abs=64)
    assert [run(replay="none").cost[key] for key in ("memory_bytes", "peak_bytes")] == [0, 0]


class Student(Strategy):
    """It has a network of its own while it learns a task, and carries nothing."""

    def begin_task(self, task, learner):
        self.actor = learner.actor.copy()

    def groups(self, learner):
        def output(rows):
            return self.actor(rows.observations, rows.task)[0]

        return [Group("student", self.actor, lambda rows: output(rows).sum(1), output, 1e-3)]

    def end_task(self, task, learner):
        del self.actor


def test_the_peak_has_a_strategy_s_own_parameters_and_their_optimiser(run):
    own, plain = run(replay=Student).cost, run().cost
    added = own["parameters"] - plain["parameters"]
    assert own["memory_bytes"] == 0
    assert own["peak_bytes"] == pytest.approx(3 * 4 * added, abs=100)


class Swells(Replay):
    """It holds most in the middle of its second task."""

    first_task = "plain"
    stop_at = None

    def before_update(self, task, learner, step):
        if (task.index, step) == Swells.stop_at:
            Swells.stop_at = None
            raise KeyboardInterrupt
        self.table = torch.zeros(100_000 * (task.index == 1 and 50 <= step < 150))


def test_the_peak_is_the_same_after_a_resume(run, tmp_path):
    options = {"algo": "bc", "replay": Swells, "steps": 210, "set": {"checkpoint_seconds": 0}}
    whole = run(**options).cost
    Swells.stop_at = (1, 205)
    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path / "stopped", **options)
    resumed = run(out=tmp_path / "stopped", **options).cost
    assert resumed["peak_bytes"] == whole["peak_bytes"] > 400_000 > whole["memory_bytes"]


def test_the_peak_is_the_same_with_a_shared_first_task(run, tiny, tmp_path, in_this_process):
    replays, small = ["none", "si", "joint", "orl"], small_settings("td3_plus_bc")
    given = {key: [value] for key, value in small.items()}
    options = {"steps": 4, "threads": 1, "device": "cpu", "progress": False}
    cl_orl.sweep(tiny, replay=replays, memory=[10, 20], set=given, out=tmp_path / "s", **options)
    swept = [cl_orl.load_run(path.parent) for path in (tmp_path / "s").glob("*/result.json")]
    assert len(swept) >= 5
    for one in swept:
        alone = run(replay=one.config["replay"], memory=one.config["memory"], **options)
        assert one.cost["peak_bytes"] == alone.cost["peak_bytes"]
