"""Making several tasks' data out of one dataset."""

import warnings
from dataclasses import replace

import numpy as np

from cl_orl.data.loading import naming
from cl_orl.data.readers.table_columns import column_named
from cl_orl.data.rows import DataError
from cl_orl.data.transitions import Transitions
from cl_orl.envs.antmaze import at_goal
from cl_orl.envs.base import Array, BuiltIn
from cl_orl.envs.robot import Robot
from cl_orl.errors import UsageError
from cl_orl.tasks.sequence_file import MOST_TASKS, Part

_FITTED_ROWS = 20_000
_CHUNK = 65_536


def take_part(data: Transitions, part: Part) -> Transitions:
    if part.column is None:
        return part_of(data, assign(data, part.by, part.of), part)
    assigned, values = by_column(data, part.column)
    if len(values) != part.of:
        raise UsageError(f"The column {part.column} has {len(values)} values, and not {part.of}.")
    return part_of(data, assigned, part)


def by_column(data: Transitions, column: str) -> tuple[Array, list[str]]:
    """Each row's part, and the value of this column in each, in the order of their first rows."""
    import pandas as pd

    with naming("the data"):
        if not data.infos:
            raise DataError(f"it has no column {column!r} beside those that are learned from")
        cells = data.infos[column_named(column, list(data.infos))]
    if cells.size != len(data):
        raise UsageError(f"The column {column} has several values in each row.")
    texts = pd.Series(cells.ravel())
    if texts.hasnans:
        raise UsageError(f"The column {column} is empty in some rows. Give each a value.")
    assigned, values = pd.factorize(texts.astype(str).str.strip().str.removesuffix(".0"))
    if len(values) > MOST_TASKS:
        raise UsageError(f"The column {column} has {len(values):,} values, too many for tasks.")
    if (np.diff(assigned)[~data.ends[:-1]] != 0).sum() > len(data) / 3:
        raise UsageError(
            f"The values of {column} take turns from row to row, within episodes. Name it as the "
            f"episode, with --columns episode={column}."
        )
    return assigned, values.tolist()


def assign(data: Transitions, by: str, parts: int) -> Array:
    """Each row's part. By return and by time, parts have equally many whole episodes."""
    if by == "kmeans":
        return cluster(data.observations, parts)
    if by == "return" and not data.has_rewards:
        raise UsageError("This data has no rewards, so it cannot be split by return.")
    returns = data.returns
    if len(returns) < parts:
        raise UsageError(f"{len(returns)} episodes cannot be split by {by} into {parts} parts.")
    ranks = (
        np.argsort(np.argsort(returns, kind="stable"))
        if by == "return"
        else np.arange(len(returns))
    )
    by_episode: Array = ranks * parts // len(returns)
    return by_episode[data.episode_ids]


def part_of(data: Transitions, assigned: Array, part: Part) -> Transitions:
    if not (keep := assigned == part.index).any():
        raise UsageError(f"Part {part.index} of {part.of} by {part.by} is empty. Use fewer parts.")
    return data.subset(keep)


def cluster(points: Array, count: int) -> Array:
    """Seeded k-means on standardised columns. Clusters are numbered in order of their centres."""
    from scipy.cluster.vq import kmeans2, vq

    stream = np.random.default_rng(0)
    sample = points[stream.choice(len(points), min(len(points), _FITTED_ROWS), replace=False)]
    if len(np.unique(sample, axis=0)) < count:
        raise UsageError(f"There are too few different rows for {count} clusters.")
    mean, std = sample.mean(0, dtype=np.float64), sample.std(0, dtype=np.float64)
    std[std < 1e-6] = 1.0
    sample = (sample - mean) / std
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # An empty cluster is refused when it is used.
        tries = [kmeans2(sample, count, iter=30, minit="++", seed=seed)[0] for seed in range(4)]
    centres = min(tries, key=lambda centres: np.square(vq(sample, centres)[1]).sum())
    centres = centres[np.lexsort(centres.T[::-1])]
    chunks = np.array_split(points, -(-len(points) // _CHUNK))
    return np.concatenate([vq((chunk - mean) / std, centres)[0] for chunk in chunks])


def collectors_goals(data: Transitions, count: int) -> list[tuple[float, float]]:
    """The centres of `count` groups of the goals that the data was collected for."""
    goals = data.infos.get("goal")
    if goals is None or goals.shape[1:] != (2,):
        raise UsageError("This data has no infos/goal to take goals from. Give them with --values.")
    groups = cluster(goals, count)
    centres = (goals[groups == group].mean(0) for group in np.unique(groups))
    return [(round(float(x), 2), round(float(y), 2)) for x, y in centres]


def relabel_goal(data: Transitions, goal: tuple[float, float]) -> Transitions:
    """Reward 1 and a terminal for each step that ends near `goal`. Observations start with x, y."""
    if data.observations.shape[1] < 2:
        raise UsageError("A goal needs observations that start with x and y.")
    data = _with_successors(data)
    arrived = at_goal(data.next_observations[:, :2], np.array(goal))
    note = (
        f"relabelled for the goal {list(goal)}: {arrived.sum():,} steps end within 0.5 of it, "
        "and have reward 1 and a terminal"
    )
    return _relabelled(replace(data, terminals=arrived), arrived, note)


def relabel_reward(data: Transitions, recorded_in: BuiltIn, task: BuiltIn) -> Transitions:
    """The rewards that the same steps earn in another direction or at another target speed."""
    if not (
        isinstance(recorded_in, Robot)
        and isinstance(task, Robot)
        and recorded_in.robot == task.robot
        and recorded_in.hidden_positions
    ):
        raise UsageError(
            f"Rewards cannot be relabelled from {recorded_in.robot} to {task.robot}: that takes "
            "one running robot. In a maze, use `goal`."
        )
    if not data.has_rewards:
        raise UsageError("Relabelling starts from the recorded rewards, and this data has none.")
    rewards = data.rewards.astype(np.float64)
    for start in range(0, len(data), _CHUNK):
        rows = slice(start, start + _CHUNK)
        actions = data.actions[rows]
        velocity = recorded_in.recorded_velocity(
            data.observations[rows], actions, rewards[rows], data.next_observations[rows]
        )
        rewards[rows] += task.reward(velocity, actions) - recorded_in.reward(velocity, actions)
    return _relabelled(data, rewards, "rewards were relabelled for this task")


def _with_successors(data: Transitions) -> Transitions:
    if data.terminal_successors:
        return data
    known = data.has_successor
    return replace(data if known.all() else data.subset(known), terminal_successors=True)


def _relabelled(data: Transitions, rewards: Array, note: str) -> Transitions:
    repairs = (*data.repairs, note)
    return replace(
        data,
        rewards=rewards.astype(np.float32),
        final_rewards=None,
        repairs=repairs,
        has_rewards=True,
    )
