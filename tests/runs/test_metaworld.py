"""Runs in Meta-World, on generated data and on other projects' files."""

import json
import time
from pathlib import Path

import numpy as np
import pytest

import cl_orl
from cl_orl import UsageError
from cl_orl.config.options import Options
from cl_orl.config.run_config import resolve
from cl_orl.envs import opengl
from cl_orl.envs.cameras import camera
from cl_orl.envs.families import FamilyTask
from cl_orl.envs.rollouts import start_streams
from cl_orl.envs.sawyer import Sawyer
from cl_orl.reporting.api import Report
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import prepare
from tests.helpers import (
    SMALL_FLAGS,
    columns_of,
    make_columns,
    needs_metaworld,
    numbers,
    posix_only,
    start_cli,
)
from tests.runs.test_resuming import position


def sequence(*names, **keys):
    return {"tasks": [{"task": f"metaworld:{name}", **keys} for name in names]}


@needs_metaworld
def test_cloning_learns_to_succeed_in_layouts_that_the_data_never_had(run, monkeypatch):
    tasks = sequence(
        "handle-press-side", generate="expert", transitions=800, params={"horizon": 70}
    )
    data, starts, reset = prepare(make_plan(tasks))[0].load(), [], Sawyer.reset

    def noted(self, streams):
        starts.extend(self.observe(states := reset(self, streams)))
        return states

    monkeypatch.setattr(Sawyer, "reset", noted)
    settings = {"algo.encoder_factory.hidden_units": "64,64", "eval_episodes": 4}
    done = run(tasks, algo="bc", steps=800, threads=1, set=settings)
    assert done.scores == [[0], [100]]
    assert done.returns[0][0] <= 0 < done.returns[1][0] < 70
    assert done.provenance["datasets"][0]["success_rate"] == 1
    assert "Scores are success rates in percent" in str(done)
    recorded = data.observations[np.roll(data.ends, 1)]
    assert np.abs(recorded - np.array(starts)[:, None]).max(2).min() > 1e-4
    (task,) = done.evaluate().tasks
    assert (task.score, task.mean_return) == (100, done.returns[1][0])
    assert max(task.measures["length"]) < 70


@needs_metaworld
@posix_only
def test_a_killed_run_resumes_to_the_same_numbers_and_leaves_no_helper(run, tmp_path):
    psutil = pytest.importorskip("psutil")
    tasks = sequence("push", "hammer", generate="expert", transitions=30, params={"horizon": 10})
    Path("two.json").write_text(json.dumps(tasks))
    out, steps = tmp_path / "killed", 600
    flags = ["--steps", steps, "--out", out, "--device=cpu", "--set=checkpoint_seconds=0"]
    with start_cli("run", "--dataset=two.json", "--threads=2", *flags, *SMALL_FLAGS) as process:
        while position(out) < (1, 100):
            assert process.poll() is None, process.communicate()
            time.sleep(0.01)
        helpers = psutil.Process(process.pid).children()
        process.kill()
        process.communicate(timeout=30)  # Its helpers hold these pipes until they leave.
    assert helpers
    assert position(out) < (2, 0)
    resumed = cl_orl.resume(out, threads=1, progress=False)
    assert numbers(resumed) == numbers(run("two.json", steps=steps, threads=1))


@pytest.mark.parametrize(
    ("dataset", "tasks", "wanted"),
    [
        ("cw10_expert", None, (25, "latest")),
        ("cw10_expert", [0, 1], (25, "all")),
        ("cheetah_vel_scarce", None, (50, "seen")),
    ],
)
def test_slow_tasks_are_played_less(dataset, tasks, wanted):
    unset = dict.fromkeys(("select", "memory", "memory_total", "steps", "threads", "out"))
    named = {"algo": "bc", "replay": "none", "seed": 0, "device": "cpu", "preset": "quick"}
    general = resolve(Options.check(**unset, **named, set={}), make_plan(dataset, tasks)).general
    assert (general.eval_episodes, general.eval_tasks) == wanted


@needs_metaworld
@pytest.mark.parametrize(("name", "mean_return"), [("hammer", 4492.0), ("push", 2180.2)])
def test_real_files_of_v2_load_and_are_called_so(run, real_data, name, mean_return):
    path = str(real_data / f"metaworld/{name}-v2_prompt.npy")
    data = cl_orl.load_dataset(path, f"metaworld:{name}")
    assert (data.observations.shape, data.actions.shape) == ((5000, 39), (5000, 4))
    assert (data.terminals.sum(), data.timeouts.sum()) == (0, 10)
    assert data.returns.mean() == pytest.approx(mean_return, abs=0.05)
    done = run(sequence(name, data=path, params={"horizon": 5}), steps=2, threads=1)
    for shown in (done, done.evaluate(), Report(done.folder).render("markdown")):
        assert "Meta-World v2 data, scored in the v3 simulator" in str(shown)


@needs_metaworld
def test_data_of_v3_is_not_called_v2_and_data_of_v1_is_refused():
    own = prepare(make_plan(sequence("push", generate="random", transitions=1)))[0].load()
    np.savez("push-v2.npz", **columns_of(own))
    (task,) = prepare(make_plan(sequence("push", data="push-v2.npz")))
    assert "is_metaworld_v2" not in task.provenance
    np.savez("old.npz", **make_columns(20, observations=12, actions=4, timeouts=[19]))
    with pytest.raises(
        UsageError, match=r"old\.npz has 12 observations, so it is of Meta-World v1"
    ):
        prepare(make_plan(sequence("push", data="old.npz")))


def test_a_data_dir_has_ocw_s_folders_or_l2m_s_files(tmp_path):
    def entry(dataset, task):
        return make_plan(dataset, [task], data_dir=tmp_path).entries[0]

    for folder in ("dataset/hammer-v2", "faucet-close-v1"):
        Path(folder).mkdir(parents=True)
    Path("push-wall-v2.npz").touch()
    ocw, l2m = entry("cw10_medium", 0), entry("cw10_mixed", 1)
    assert (ocw.data, ocw.params) == (str(tmp_path / "dataset/hammer-v2"), {"horizon": 500})
    assert (ocw.part.index, ocw.part.of, ocw.generate) == (0, 2, None)
    assert (l2m.data, l2m.params, l2m.part) == (str(tmp_path / "push-wall-v2.npz"), {}, None)
    with pytest.raises(UsageError, match="faucet-close-v1 is of Meta-World v1"):
        entry("cw10_mixed", 2)
    with pytest.raises(UsageError, match="needs OCW's folder push-v2"):
        entry("cw10_mixed", 6)


@needs_metaworld
def test_a_run_on_the_first_half_of_a_folder_of_episodes(tmp_path):
    Path("hammer-v2").mkdir()
    for number in range(4):
        episode = make_columns(50, 39, 4, terminals=[49], successors=True)
        del episode["timeouts"]
        np.savez(f"hammer-v2/{number}.npz", **episode | {"rewards": np.full((50, 1), number)})
    (task,) = prepare(make_plan("cw10_medium", [0], data_dir=tmp_path))
    assert task.load().returns.tolist() == [0, 50]
    assert (task.env.horizon, task.provenance["origin"]) == (500, "file")


@needs_metaworld
def test_a_picture_shows_its_own_episode():
    try:
        opengl.working_backend()
    except UsageError as error:
        pytest.skip(str(error))
    env = FamilyTask.parse("metaworld:window-close").env
    first, second = env.reset(start_streams([0], range(2)))
    with camera(env) as view:
        one, other, again = (view.picture(state).astype(int) for state in (first, second, first))
    assert (one == again).all()
    assert 0.005 < (one != other).any(2).mean() < 0.3
