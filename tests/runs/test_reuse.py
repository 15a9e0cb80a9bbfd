"""Rule 9: a stored result is reused only if the same code would give it again."""

import importlib
import json
import shutil
import sys
import textwrap
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import cl_orl
from cl_orl import Replay, UsageError
from tests.forked import python_output
from tests.helpers import ROOT, SMALL, SMALL_FLAGS, eager_if_short, short_episodes, whole_episodes

pytestmark = [short_episodes, eager_if_short]

PULL = """
    class Pull(Replay):
        def add_loss(self, update, group):
            return {weight} * group.network.weights.square().sum()
"""
SLIDER = """
    import gymnasium
    import numpy as np

    class Slider(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.x = self.np_random.uniform(-1, 1, 1).astype("f")
            return self.x, {{}}

        def step(self, action):
            self.x = (self.x + action / 10).clip(-1, 1)
            return self.x, {reward} * float(self.x[0]), False, False, {{}}

    gymnasium.register("Slider-v0", Slider, max_episode_steps=5)
"""


@pytest.fixture(autouse=True)
def _own_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    gymnasium.registry.pop("Slider-v0", None)
    for name in ("helper", "slider", "mine"):
        sys.modules.pop(name, None)


def write(path, *parts):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(map(textwrap.dedent, parts)))
    return path


def notebook(*cells, scope=None):
    scope = {"Replay": Replay, "__name__": "notebook"} if scope is None else scope
    exec("\n".join(map(textwrap.dedent, cells)), scope)
    return scope


def pull(weight):
    class Pull(Replay):
        def add_loss(self, update, group):
            return weight * group.network.weights.square().sum()

    return Pull


def assert_another_run(first, second):
    assert first.folder != second.folder
    assert first.policies[-1] != second.policies[-1]


def test_classes_of_one_factory_differ_by_its_arguments(run):
    weak, strong = (run(replay=pull(weight), out=None) for weight in (0.0, 9.0))
    assert_another_run(weak, strong)
    assert run(replay=pull(9.0), out=None) == strong


def test_a_sweep_keeps_classes_of_one_factory_apart(tiny, in_this_process):
    options = {"steps": 5, "set": SMALL, "reference": False, "progress": False}
    assert len(cl_orl.sweep(tiny, replay=[pull(0.0), pull(9.0), pull(9.0)], **options)) == 2


@pytest.mark.parametrize(
    ("weight", "definition"),
    [
        ("strength()", "def strength(): return {}"),
        ("STRENGTH", "STRENGTH = {}"),
        ("options['strength']", "options = dict(strength={})"),
        ("float(table[1500])", "import numpy; table = numpy.zeros(3000); table[1500] = {}"),
        ("strength()", "import functools; strength = functools.partial(abs, {})"),
        ("strength()", "import torch\n@torch.no_grad()\ndef strength(): return {}"),
        ("strength()", "import functools\n@functools.cache\ndef strength(x={}): return x"),
        ("Settings().x", "class Settings:\n x = property(lambda self: {})"),
    ],
)
def test_a_notebook_s_class_is_known_by_all_that_it_uses(run, weight, definition):
    scope = notebook(definition.format(0.0), PULL.format(weight=weight))
    first = run(replay=scope["Pull"], out=None, steps=5)
    notebook(definition.format(9.0), scope=scope)
    assert_another_run(first, run(replay=scope["Pull"], out=None, steps=5))
    commented = PULL.format(weight=weight).replace("):\n", '):\n            "Text."  # More\n', 2)
    commented = commented.replace('(Replay):\n            "', '(Replay):\n        "')
    again = notebook(definition.format(0.0), commented)
    assert run(replay=again["Pull"], out=None, steps=5) == first


def test_a_hook_that_logs_to_a_global_list_stays_one_method(run):
    scope = notebook("losses = []", PULL.format(weight="(losses.append(update.step) or 1)"))
    runs = [run(replay=scope["Pull"], seed=seed, out=None, steps=5) for seed in (0, 1, 0)]
    assert runs[0] == runs[2]
    assert len(cl_orl.report("results")) == 1


@pytest.mark.parametrize(
    ("header", "weight"),
    [
        ("from helper import strength", "strength()"),
        ("import helper", "helper.strength()"),
        ("def late():\n import helper\n return helper.strength()", "late()"),
    ],
)
def test_a_plug_in_is_known_by_the_modules_beside_it_too(run, header, weight):
    write("ideas/mine.py", "from cl_orl import Replay", header, PULL.format(weight=weight))
    write("ideas/helper.py", "from deeper.inner import X\ndef strength(): return X")

    def with_inner(text):
        write("ideas/deeper/inner.py", text)
        return run(replay="ideas/mine.py:Pull", out=None, steps=5)

    try:
        first = with_inner("X = 0.0")
        assert_another_run(first, with_inner("X = 9.0"))
        assert with_inner('"""A docstring."""\n\nX = (0.0)  # And a comment.') == first
    finally:
        for name in ("deeper", "deeper.inner"):
            sys.modules.pop(name, None)


def test_two_folders_may_each_have_a_module_of_one_name(run):
    for folder, weight in (("a", 0.0), ("b", 9.0)):
        write(f"{folder}/helper.py", f"X = {weight}")
        write(
            f"{folder}/mine.py",
            "from cl_orl import Replay\nimport helper",
            PULL.format(weight="helper.X"),
        )
    a, b, again = (run(replay=f"{x}/mine.py:Pull", out=None, steps=5) for x in "aba")
    assert_another_run(a, b)
    assert again == a


def test_a_comment_in_a_plug_in_costs_no_finished_run(run):
    text = "from cl_orl import Replay\n" + textwrap.dedent(PULL.format(weight=1))
    first = run(replay=f"{write('mine.py', text)}:Pull", out=None)
    write("mine.py", '"""My idea."""\n# It pulls.\n\n', text.replace("1 *", "1  *"))
    assert run(replay="mine.py:Pull", out=None) == first


def test_a_module_that_was_edited_after_its_import_is_refused(run):
    write("mine.py", "from cl_orl import Replay", PULL.format(weight=0.0))
    sys.path.insert(0, str(Path.cwd()))
    module = importlib.import_module("mine")
    first = run(replay=module.Pull, out=None)
    write("mine.py", "from cl_orl import Replay", PULL.format(weight=90.0))
    with pytest.raises(UsageError, match=r"mine.py has changed since Python imported it"):
        run(replay=module.Pull, out=None)
    assert_another_run(first, run(replay=importlib.reload(module).Pull, out=None))


def test_an_environment_is_found_beside_its_sequence_and_known_by_its_code(run):
    write("study/slider.py", SLIDER.format(reward=1))
    entry = {"env": "slider:Slider-v0", "generate": "random", "transitions": 50}
    recorded = run(write("study/random.json", json.dumps({"tasks": [entry]})))
    assert recorded.tasks == ["slider:Slider-v0"]
    rows = {"observations": [[0.0], [0.05]], "actions": [[0.5], [0.5]], "rewards": [0.05, 0.1]}
    rows |= {"next_observations": [[0.05], [0.1]], "terminals": [0, 0], "timeouts": [0, 1]}
    sequence = {"tasks": [{"env": "slider:Slider-v0", "data": "rows.npz"}]}
    np.savez("study/rows.npz", **rows)
    file = write("study/sequence.json", json.dumps(sequence))
    first = run(file, out=None)
    write("study/slider.py", SLIDER.format(reward=2))
    assert run(file, out=None).returns[-1][0] == pytest.approx(2 * first.returns[-1][0])
    write("study/slider.py", "# A comment", SLIDER.format(reward=1))
    assert run(file, out=None) == first


def test_an_environment_is_known_by_the_file_that_its_arguments_name(run):
    model = Path(gymnasium.__file__).parent / "envs/mujoco/assets/inverted_pendulum.xml"
    copy = Path(shutil.copy(model, "model.xml")).absolute()
    entry = {"env": "InvertedPendulum-v5", "env_kwargs": {"xml_file": str(copy)}}
    sequence = {"tasks": [entry | {"generate": "random", "transitions": 30}]}
    before = run(sequence).provenance["code"]["environments"]
    copy.write_text(model.read_text().replace('gear="100"', 'gear="90"'))
    assert run(sequence).provenance["code"]["environments"] != before


@whole_episodes
def test_an_edit_to_a_built_in_method_outdates_its_own_runs_alone(tiny, tmp_path, monkeypatch):
    for folder in ("cl_orl", "tasks", "task_config"):
        shutil.copytree(ROOT / folder, tmp_path / "checkout" / folder)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "checkout"))
    script = f"""
        import json, cl_orl
        options = dict(steps=5, set={SMALL}, progress=False)
        runs = [cl_orl.run({str(tiny)!r}, replay=name, **options) for name in ("l2", "orl")]
        print(json.dumps([[run.folder.name, run.policies[-1]] for run in runs]))
    """

    def after_editing(**replacements):
        for name, (old, new) in replacements.items():
            file = tmp_path / "checkout/cl_orl/strategies" / f"{name}.py"
            assert old in file.read_text()
            file.write_text(file.read_text().replace(old, new))
        return json.loads(python_output("-c", textwrap.dedent(script)))

    l2, orl = after_editing()
    edited = after_editing(l2=("return 0.5", "return 0.0"), orl=("\nclass ", "\n# Mine\nclass "))
    assert edited[1] == orl
    assert edited[0][0] != l2[0]
    assert edited[0][1] != l2[1]


def test_a_release_that_changes_a_method_makes_its_runs_again_and_no_others(run, monkeypatch):
    before = [run(replay=replay, out=None) for replay in ("orl", "none")]
    from cl_orl.code import revisions

    changes = [*revisions.CHANGES, lambda config: config["replay"] == "orl"]
    monkeypatch.setattr(revisions, "CHANGES", changes)
    assert run(replay="none", out=None) == before[1]
    assert run(replay="orl", out=None, seed=0).folder != before[0].folder
    assert len(cl_orl.report("results")) == 3
    with pytest.raises(UsageError, match="a release of cl-orl has changed"):
        run(replay="orl", out=before[0].folder)


def test_the_recorded_sources_are_current():
    from cl_orl.code.built_in import recorded_hashes
    from cl_orl.runs.run_code import built_in_hashes

    assert built_in_hashes() == recorded_hashes(), "Run scripts/record_sources.py."


def test_an_error_in_a_module_beside_a_plug_in_shows_its_line(cli, tiny):
    write("ideas/helper.py", "def strength():\n    return 1 / 0")
    write(
        "ideas/mine.py",
        "from cl_orl import Replay\nimport helper",
        PULL.format(weight="helper.strength()"),
    )
    result = cli("run", "--dataset", tiny, "--replay", "ideas/mine.py:Pull", *SMALL_FLAGS)
    assert "line 2 of helper.py (`return 1 / 0`): ZeroDivisionError" in result.err


def test_an_error_in_a_notebook_s_class_shows_its_line(run):
    with pytest.raises(UsageError, match="at line 4 of <string>: NameError"):
        run(replay=notebook(PULL.format(weight="missing"))["Pull"])


def test_an_error_late_in_a_swept_run_shows_its_line(tiny, in_this_process):
    write("mine.py", "from cl_orl import Replay", PULL.format(weight="1 / (9 - update.step)"))
    options = {"steps": 12, "set": SMALL, "retries": 0, "progress": False}
    (failure,) = cl_orl.sweep(tiny, replay="mine.py:Pull", **options).attrs["failed"].values()
    assert "ZeroDivisionError" in failure
    assert "line 5 of mine.py" in failure
