"""Small random environments, their recordings, and the layouts that users save them in."""

import pickle
from itertools import count
from pathlib import Path

import d3rlpy
import gymnasium
import h5py
import numpy as np
from gymnasium.spaces import Box

from tests.helpers import write_hdf5

KEYS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
_numbers = count()


class Drift(gymnasium.Env):
    """A point that actions push around. `kind` adds what a careless check would call a reset."""

    def __init__(self, size=3, kind="smooth", start=1.0, falls=0.0, last_step=None, bounds=(-1, 1)):
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = Box(*np.array(bounds, np.float32).reshape(2, -1))
        self.kind, self.start, self.falls, self.last_step = kind, start, falls, last_step

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-self.start, self.start, self.observation_space.shape)
        self.speed = self.np_random.choice([-0.03, 0.03], self.state.shape)
        self.steps = 0
        return self.state.astype(np.float32), {}

    def step(self, action):
        stream, self.steps = self.np_random, self.steps + 1
        push = np.tanh(action[0]) + stream.normal(0, 0.3, self.state.shape)
        self.state = self.state + self.speed + 0.01 * push
        if self.kind == "wraps":
            self.state[0] = (self.state[0] + 0.2 + 1) % 2 - 1
        elif self.kind == "kicked" and stream.random() < 0.05:
            self.state[stream.integers(len(self.state))] += stream.normal(0, 2)
        elif self.kind == "noisy":
            self.state = stream.normal(size=self.state.shape)
        over = self.steps == self.last_step or stream.random() < self.falls
        return self.state.astype(np.float32), -1 - abs(self.state[0]), over, False, {}


def register(limit, **arguments):
    """The id of a new `Drift` environment."""
    name = f"Drift{next(_numbers)}-v0"
    gymnasium.register(name, Drift, max_episode_steps=limit, kwargs=arguments)
    return name


def record(name, episodes, seed=0, **arguments):
    """Whole episodes of random actions, as docs/datasets.md records them."""
    env, steps = gymnasium.make(name, **arguments), []
    env.action_space.seed(seed)
    for episode in range(episodes):
        observation, ended = env.reset(seed=1000 * seed + episode)[0], False
        while not ended:
            action = env.action_space.sample()
            successor, reward, terminal, timeout, _ = env.step(action)
            steps.append(
                (observation, action, reward, successor, terminal, timeout and not terminal)
            )
            observation, ended = successor, terminal or timeout
    return dict(zip(KEYS, map(np.array, zip(*steps, strict=True)), strict=True))


def without(columns, *keys):
    return {key: column for key, column in columns.items() if key not in keys}


def episodes_of(columns, ends):
    parts = np.split(np.arange(len(ends)), np.flatnonzero(ends[:-1]) + 1)
    return [{key: column[rows] for key, column in columns.items()} for rows in parts]


def assert_true_transitions(data, truth, successors=True):
    """Without stored successors, a timed-out step is lost and a terminal has no true successor."""
    ends = truth["terminals"] | truth["timeouts"]
    kept = ~truth["timeouts"] | successors
    for key in ("observations", "actions", "rewards", "terminals"):
        np.testing.assert_array_equal(getattr(data, key), truth[key][kept].astype("f4"), key)
    known = (~ends | successors)[kept]
    assert np.array_equal(data.has_successor, known)
    assert np.array_equal(
        data.next_observations[known], truth["next_observations"][kept][known].astype("f4")
    )
    assert np.array_equal(data.episode_ids, (np.cumsum(ends) - ends)[kept])


def _npz(columns, ends):
    np.savez("data.npz", **columns)
    return "data.npz"


def _pickle(content):
    Path("data.pkl").write_bytes(pickle.dumps(content))
    return "data.pkl"


def _macaw(columns, ends):
    episodes = episodes_of({"row": np.arange(len(ends))}, ends)
    order = np.concatenate([episode["row"][::-1] for episode in episodes])
    left = np.concatenate([np.arange(len(episode["row"])) + 1 for episode in episodes])
    stored = {key: column[order] for key, column in columns.items()}
    return write_hdf5("macaw.h5", stored | {"terminal_discounts": 0.99 ** left[:, None]})


def _d3rlpy_v1(columns, ends):
    stored = without(columns, "timeouts") | {"episode_terminals": ends, "discrete_action": False}
    return write_hdf5("v1.h5", stored)


def _d3rlpy_v2(columns, ends):
    buffer = d3rlpy.dataset.MDPDataset(**columns | {"timeouts": ends & ~columns["terminals"]})
    with Path("v2.h5").open("w+b") as file:
        buffer.dump(file)
    return "v2.h5"


def write_old_minari(folder, episodes, **metadata):
    """As Minari 0.3 and 0.4 lay it out, with the metadata inside the data file."""
    Path(folder, "data").mkdir(parents=True, exist_ok=True)
    names = {"terminals": "terminations", "timeouts": "truncations"}
    with h5py.File(Path(folder, "data", "main_data.hdf5"), "w") as file:
        file.attrs.update(metadata)
        for number, episode in enumerate(episodes):
            stored = without(episode, "next_observations")
            if "next_observations" in episode:
                parts = [episode["observations"], episode["next_observations"][-1:]]
                stored["observations"] = np.concatenate(parts)
            file.update({f"episode_{number}/{names.get(k, k)}": v for k, v in stored.items()})
    return folder


FLAT_LAYOUTS = {
    "memory": lambda columns, ends: columns,
    "npz": _npz,
    "d4rl": lambda columns, ends: write_hdf5("data.h5", columns),
    "pickled arrays": lambda columns, ends: _pickle(columns),
}
LAYOUTS = FLAT_LAYOUTS | {
    "pickled episodes": lambda columns, ends: _pickle(episodes_of(columns, ends)),
    "minari": lambda columns, ends: write_old_minari("old", episodes_of(columns, ends)),
    "macaw": _macaw,
    "d3rlpy v1": _d3rlpy_v1,
    "d3rlpy v2": _d3rlpy_v2,
}
"""Each takes columns and their episodes' ends, and returns what `load_dataset` should open."""
