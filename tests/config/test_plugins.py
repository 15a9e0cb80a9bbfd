import shutil
import textwrap

import numpy as np
import pytest

from cl_orl import Replay, Selector, UsageError
from cl_orl.config.registry import STRATEGIES
from cl_orl.training.checkpoint.tensor_files import read_tensors
from tests.helpers import ROOT, SMALL_FLAGS, eager_if_short, numbers, short_episodes

pytestmark = [short_episodes, eager_if_short]

EXAMPLE = ROOT / "examples" / "hardest.py"


def plugin_file(path, body):
    header = "import torch\nfrom cl_orl import Replay\nclass Mine(Replay):\n"
    path.write_text(header + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ") + "\n")
    return f"{path}:Mine"


@pytest.mark.parametrize("algo", ["td3_plus_bc", "bc"])
def test_the_example_runs_from_the_command_line_on_any_learner(cli, tiny, algo):
    flags = ("--algo", algo, "--steps", 5, "--memory", 50, "--set", "eval_points=1")
    result = cli("run", "--dataset", tiny, "--replay", f"{EXAMPLE}:Hardest", *flags)
    assert result.status == 0
    assert "replay hardest.py:Hardest" in result.out


def test_the_example_keeps_the_rows_that_the_policy_imitates_worst(run):
    from cl_orl.data import generation
    from cl_orl.envs.families import FamilyTask

    finished = run(replay=f"{EXAMPLE}:Hardest", memory=20)
    data = generation.cached(FamilyTask("cheetah_dir", 0), "medium", 600)
    error = ((finished.policy(0, after=0).predict(data.observations) - data.actions) ** 2).sum(1)
    tensors, content = read_tensors(finished.folder / "checkpoint.safetensors")
    rewards = content["state"]["strategy"]["memory"]["attributes"]["rows"]["attributes"]["rewards"]
    kept = tensors[rewards["storage"]].numpy().view("float32")
    assert sorted(kept) == sorted(data.rewards[error.argsort()[-20:]])


def test_the_penalty_example_holds_the_old_policy_as_its_setting_says(run):
    def drift(decay):
        settings = {"replay.decay": decay, "replay_alpha": 100}
        finished = run(replay=f"{ROOT}/examples/anchor.py:Anchor", steps=100, set=settings)
        seen = np.zeros((1, 20), np.float32)
        return np.abs(finished.policy(0).predict(seen) - finished.policy(0, 0).predict(seen)).max()

    assert drift(1.0) < drift(0.0) / 5


def test_a_plug_in_is_known_by_its_text_and_not_by_its_place(run, tmp_path):
    first = run(replay=f"{EXAMPLE}:Hardest")
    (tmp_path / "my plug-ins").mkdir()
    moved = shutil.copy(EXAMPLE, tmp_path / "my plug-ins" / "hardest.py")
    moved.write_text(EXAMPLE.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert run(replay=f"{moved}:Hardest", out=first.folder) == first
    moved.write_text(EXAMPLE.read_text().replace("error.topk", "(-error).topk"))
    with pytest.raises(UsageError, match="the replay code is not the same"):
        run(replay=f"{moved}:Hardest", out=first.folder)


def test_a_selector_serves_any_strategy_and_has_settings(run):
    class Stride(Selector):
        start: int = 0

        def select(self, task, learner, budget):
            return range(self.start, self.start + budget)

    def with_stride(replay, start):
        return run(replay=replay, select=Stride, memory=10, set={"select.start": start})

    own = with_stride(f"{EXAMPLE}:Hardest", "5")
    assert own.config["select.start"] == 5
    assert numbers(own) == numbers(with_stride("orl", 5))
    assert with_stride("bc", 5).policies[-1] != with_stride("bc", 6).policies[-1]


def test_a_strategy_s_settings_are_there_for_its_constructor(run):
    seen = []

    class Tunable(Replay):
        alpha = 3.0
        temperature: float = 1.0

        def __init__(self):
            seen.append((self.alpha, self.temperature))

    assert run(replay=Tunable, set={"replay.temperature": "0.5"}).config["replay_alpha"] == 3.0
    assert seen[-1] == (3.0, 0.5)
    with pytest.raises(UsageError, match=r"mean 'replay.temperature'"):
        run(replay=Tunable, set={"replay.temprature": 2})


def test_a_list_on_the_class_is_each_run_s_own_state(run):
    class Forgetful(Replay):
        kept = []

        def end_task(self, task, learner):
            self.kept.append(task.data.rewards[:10].clone())

    assert [run(replay=Forgetful).cost["memory_bytes"] for _ in range(2)] == [80, 80]


def test_an_installed_package_adds_a_name(cli, run, tmp_path, monkeypatch):
    info = tmp_path / "site" / "extra-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: extra\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[cl_orl.strategies]\nhard = extra:Hardest\norl = extra:Hardest\n"
    )
    shutil.copy(EXAMPLE, info.parent / "extra.py")
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setitem(vars(STRATEGIES), "entries", type(STRATEGIES).entries.func(STRATEGIES))
    assert '"hard"' in cli("list", "strategies", "--json").out
    assert "replay" in run(replay="hard").provenance["plugins"]
    assert run(replay="orl").provenance["plugins"] == {}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def select(:", "line 4 of mine.py (`def select(:`): SyntaxError"),
        (
            "import no_such_module",
            "line 4 of mine.py (`import no_such_module`): ModuleNotFoundError",
        ),
        ("def __init__(self, size): pass", "missing 1 required"),
        (
            "def select(self, task, learner, budget): return task.dat",
            "return task.dat`): AttributeError",
        ),
        ("def select(self, task): pass", "line 4 of mine.py (`def select(self, task): pass`)"),
        ("def select(self, task, learner, budget): pass", "must return row indices"),
        ("def select(self, task, learner, budget): return [0.5]", "integer row indices"),
        ("def select(self, task, learner, budget): return task.data.rewards > 0", "integer row"),
        ("def select(self, task, learner, budget): return range(budget + 1)", "at most `budget`"),
        ("def select(self, task, learner, budget): return [600]", "rows are 0 to 599"),
        ("def extend_batch(self, update): return 3", "must return a Batch"),
        ("def add_loss(self, update, group): return torch.ones(3)", "scalar tensor"),
        ("def change_gradient(self, update, group, g): return g * 2", "in place"),
        ("def policy(self, index, learner): pass", "must return the learner"),
        ("def begin_task(self, task, learner): self.f = lambda: 0", "Mine.f is a function"),
    ],
)
def test_a_broken_plug_in_is_named_before_training(cli, tiny, tmp_path, body, message):
    replay = plugin_file(tmp_path / "mine.py", body)
    result = cli("run", "--dataset", tiny, "--replay", replay, "--memory", 50, *SMALL_FLAGS)
    assert result.status == 2
    assert message in result.err
    assert not (tmp_path / "results").exists()


def test_a_misspelt_hook_is_pointed_out(run, tmp_path, capsys):
    run(replay=plugin_file(tmp_path / "mine.py", "def selct(self, task, learner, budget): pass"))
    assert "selct is not a hook. Did you mean select?" in capsys.readouterr().err
