"""Each page's commands and Python, as written but on a small scale, among the files they name."""

import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cl_orl
from cl_orl.config.options import Options
from cl_orl.data import generation, own_files
from cl_orl.data.catalogue import d4rl_files
from cl_orl.envs.ant import AntDir
from cl_orl.envs.families import FamilyTask
from cl_orl.envs.metaworld_package import is_installed
from cl_orl.envs.sawyer import Sawyer
from cl_orl.testing.small import small_settings
from tests.docs.snippets import PAGES, blocks
from tests.helpers import ROOT, SMALL_FIELDS, eager_if_short, make_columns

pytestmark = [pytest.mark.horizon(12, AntDir), eager_if_short]

MINE = """
import dataclasses
from d3rlpy.algos import TD3PlusBCConfig

@dataclasses.dataclass
class MyConfig(TD3PlusBCConfig):
    alpha: float = 0.5
"""
FEW_EPISODES = {"eval_episodes": 1, "curve_episodes": 1, "eval_points": 1}


class MyStrategy(cl_orl.Replay):
    pass


def commands(page):
    """The README's two that install are run by .ci/run and benchmarks/main_job.py."""
    lines = "".join(blocks(page, "console")).replace("\\\n", "").splitlines()
    each = [shlex.split(line.rpartition("&& .venv/bin/")[2], comments=True) for line in lines]
    each = [words for words in each if is_installed() or "cw10_expert" not in words]
    return [words[1:] for words in each if words[0] == "cl-orl"]


def scripts(page):
    """All but the one that needs Slurm."""
    return [code for code in blocks(page, "python") if "SLURMCluster" not in code]


@pytest.fixture(autouse=True)
def _small(monkeypatch, in_this_process):
    check, cached = Options.check, generation.cached

    def small_check(**values):
        small = small_settings(values["algo"]) | FEW_EPISODES | dict(values["set"])
        values["online"] = min(values.get("online", 0), 6)
        return check(**values | {"steps": 6, "set": small, "device": "cpu"})

    monkeypatch.setattr(Options, "check", small_check)

    def small_data(task, kind, _):
        return cached(task, kind, 7 if task.family == "metaworld" else 600)

    monkeypatch.setattr(generation, "cached", small_data)
    monkeypatch.setattr(Sawyer.__init__, "__defaults__", (5,))  # Its horizon.
    monkeypatch.setattr("cl_orl.runs.load._FQE_STEPS", 20)
    monkeypatch.setattr("cl_orl.runs.dynamics.EnsembleConfig", lambda: SMALL_FIELDS["dynamics"])
    # Drawing has its own tests, and needs OpenGL.
    monkeypatch.setattr("cl_orl.runs.saved_policies.SavedPolicies.film", lambda *_: 0.0)


@pytest.fixture(autouse=True)
def _files(_small):
    shutil.copytree(ROOT / "examples", "examples")
    Path("mine.py").write_text(MINE)
    Path("swing.py").write_text("def act(observation):\n    return observation[2:]\n")
    own_files.write(
        Path("forward.hdf5"), generation.cached(FamilyTask("cheetah_dir", 0), "medium", 0)
    )
    hopper = generation.cached(FamilyTask("hopper", 0), "random", 0)
    own_files.write(Path("hopper.hdf5"), hopper)
    (cache := Path(os.environ["D4RL_DATASET_DIR"])).mkdir()
    shutil.copy("hopper.hdf5", cache / d4rl_files()["hopper-medium-replay-v2"].name)
    np.savez("light.npz", **make_columns(400, actions=1, timeouts=(199, 399)))
    steps = np.arange(400)
    log = {"obs_0": np.sin(steps / 9), "action": np.cos(steps / 9), "episode": steps // 20}
    pd.DataFrame(log | {"site": steps // 200}).to_csv("log.csv")
    plant = {"level": log["obs_0"], "flow": log["obs_0"], "valve": log["action"]}
    pd.DataFrame(plant | {"reward": log["obs_0"], "episode": log["episode"]}).to_csv("plant.csv")


def finished_run():
    for folder, replay in (("more/runs/a", "none"), ("results/runs/b", "none"), ("DIR", "orl")):
        short = {"algo.gamma": 0.1}  # For which FQE needs few updates.
        run = cl_orl.run("cheetah_dir_medium", replay=replay, out=folder, set=short)
    shutil.copytree("DIR", "results/runs/c")
    return run


def pages_with(snippets):
    """Whole searches have to be made smaller still, which test_tutorial.py does."""
    pages = [page for page in filter(snippets, PAGES) if page.stem not in ("tutorial", "tuning")]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with(commands)
def test_the_commands_succeed(page, cli):
    if page.stem in ("policies", "reports", "running"):
        finished_run()
    for words in commands(page):
        outcome = cli(*words)
        assert not outcome.status, f"{words}: {outcome.err}"
        for flag in {"--out", "--to", "--plots"} & set(words):
            assert Path(words[words.index(flag) + 1]).exists()


@pages_with(scripts)
def test_the_python_runs(page):
    names = {"cl_orl": cl_orl, "MyStrategy": MyStrategy, "folder": "DIR", "__name__": "__main__"}
    names |= {"observations": np.zeros((3, 20), "float32"), "actions": np.zeros((3, 6), "float32")}
    if page.stem in ("policies", "reports"):
        finished_run().export("policy.d3", task=0)
    for code in scripts(page):
        exec(compile(code, str(page), "exec"), names)


@pages_with(lambda page: blocks(page, "json"))
def test_the_files_are_accepted(page, cli):
    for text in blocks(page, "json"):
        Path("file.json").write_text(text)
        is_sweep = "dataset" in json.loads(text)
        words = ["sweep", "file.json", "--dry-run"] if is_sweep else ["run", "--dataset=file.json"]
        if "tables" in json.loads(text):
            finished_run()
            words = ["report", "results/runs", "--layout=file.json"]
        outcome = cli(*words)
        assert not outcome.status, outcome.err
