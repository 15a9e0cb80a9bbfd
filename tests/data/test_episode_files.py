"""Episodes that are stored apart: in a folder of files, or in arrays of objects."""

from pathlib import Path

import numpy as np
import pytest

from cl_orl import UsageError, load_dataset
from tests.helpers import make_columns


@pytest.fixture
def episodes():
    """Twelve, of different lengths. Each one's rewards are its number."""
    return [
        make_columns(5 + n, timeouts=[4 + n], successors=True) | {"rewards": np.full((5 + n, 1), n)}
        for n in range(12)
    ]


def save(episodes, pattern):
    for number, episode in enumerate(episodes):
        (path := Path(pattern.format(number))).parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **episode)


def assert_are(data, episodes):
    assert data.returns.tolist() == [episode["rewards"].sum() for episode in episodes]
    for key in ("observations", "actions", "next_observations"):
        whole = np.concatenate([episode[key] for episode in episodes])
        np.testing.assert_array_equal(getattr(data, key), whole)


def objects(items):
    return np.fromiter(items, object)


@pytest.mark.parametrize("pattern", ["{}.npz", "run 1/dataset/episode_{}_500.npz"])
def test_a_folder_s_episodes_are_in_the_order_of_their_numbers(episodes, pattern):
    save(episodes, f"push-v2/{pattern}")
    for stray in ("._3.npz", ".DS_Store", "notes.txt"):
        Path("push-v2", stray).write_text("not an episode")
    assert_are(load_dataset("push-v2"), episodes)


def test_a_bad_file_in_a_folder_is_named(episodes):
    save(episodes, "all/{}.npz")
    np.savez("all/10.npz", **episodes[0] | {"actions": episodes[1]["actions"]})
    with pytest.raises(UsageError, match=r"in 10\.npz, .* rows"):
        load_dataset("all")
    Path("all/7.npz").write_bytes(Path("all/7.npz").read_bytes()[:200])
    with pytest.raises(UsageError, match=r"7\.npz cannot be read"):
        load_dataset("all")


def test_a_folder_of_several_tasks_is_not_read_as_one(episodes):
    for task in ("push-v2", "hammer-v2"):
        save(episodes[:2], f"all/{task}/{{}}.npz")
    with pytest.raises(UsageError, match="both hammer-v2 and push-v2"):
        load_dataset("all")


def test_arrays_with_an_axis_for_one_environment(episodes):
    whole = {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}
    np.savez("buffer.npz", **{key: column[:, None] for key, column in whole.items()})
    assert_are(load_dataset("buffer.npz"), episodes)


def test_arrays_of_objects(episodes):
    np.save("list.npy", objects(episodes))
    np.savez("list.npz", episodes=objects(episodes), seed=3)
    np.savez_compressed("keys.npz", **{k: objects(x[k] for x in episodes) for k in episodes[0]})
    for path in ("list.npy", "list.npz", "keys.npz"):
        assert_are(load_dataset(path), episodes)


def test_arrays_of_objects_whose_episodes_are_equally_long(episodes):
    alike = [episodes[3] | {"rewards": np.full(8, number)} for number in range(3)]
    np.savez("keys.npz", **{key: np.array([x[key] for x in alike], object) for key in alike[0]})
    assert_are(load_dataset("keys.npz"), alike)


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_an_object_in_an_archive_runs_no_code(episodes):
    np.savez("extra.npz", **episodes[3], note=objects([Touches()]))
    assert_are(load_dataset("extra.npz"), episodes[3:4])
    np.savez("needed.npz", **episodes[3] | {"actions": objects([Touches()])})
    with pytest.raises(UsageError, match="'actions' is not an array of numbers"):
        load_dataset("needed.npz")
    assert not Path("touched").exists()
