"""Rule 8: with `heads=single`, nothing that acts is told which task is being scored."""

import pytest

from cl_orl import Strategy, UsageError
from cl_orl.algos.bc import BC
from cl_orl.testing.miniature import learn
from cl_orl.testing.small import settings_for
from tests.helpers import LEARNERS, eager_if_short, short_episodes

pytestmark = [short_episodes, eager_if_short]

SINGLE = {"heads": "single"}
REFUSAL = "with heads=single nothing may know which task is being scored"
TWO_ROBOTS = {
    "tasks": [
        {"task": task, "generate": "random", "transitions": 200}
        for task in ("cheetah_dir:0", "hopper:0")
    ]
}


def one_policy_each(since):
    class Snapshots(Strategy):
        def __init__(self):
            self.finished = []

        def end_task(self, task, learner):
            self.finished.append(learner.copy())

        def policy(self, index, learner):
            return self.finished[index] if len(self.finished) >= since > index else learner

    return Snapshots


class Peeks(BC):
    def act(self, observations, task, stream=None):
        return super().act(observations, task, stream) * (-1 if task == 1 else 1)


@pytest.mark.parametrize(
    "options",
    [
        {"replay": "packnet"},
        {"replay": "orl+packnet"},
        {"replay": one_policy_each(since=1)},
        {"algo": Peeks},
        {"algo": "diffusion_bc", "dataset": TWO_ROBOTS},
    ],
    ids=["packnet", "stack", "strategy", "learner", "sampler with masks"],
)
def test_what_tells_tasks_apart_is_refused_before_training(run, tmp_path, options):
    with pytest.raises(UsageError, match=REFUSAL):
        run(set=SINGLE, out=tmp_path / "refused", **options)
    assert not (tmp_path / "refused").exists()
    run(set={"heads": "one_hot"}, steps=2, **options)


def test_every_evaluation_is_checked(run):
    with pytest.raises(UsageError, match=f"Snapshots has a policy for each task, but {REFUSAL}"):
        run(replay=one_policy_each(since=3), tasks=[0, 1, 0], set=SINGLE, steps=2)


def test_one_policy_for_all_tasks_is_fine(run):
    second_actor = run(replay="oer", select="random_transition", set=SINGLE, steps=2)
    padded = run(TWO_ROBOTS, set=SINGLE, steps=2)
    alone = run(replay="packnet", tasks=[0], set=SINGLE, steps=2)
    for result in (second_actor, padded, alone):
        assert all(len(set(row)) == 1 for row in result.policies)


def test_the_single_task_reference_is_allowed_and_said_to_be_told(run, capsys):
    reference = run(replay="independent", set=SINGLE, steps=2)
    assert len(set(reference.policies[-1])) == 2
    assert "independent is told its task" in capsys.readouterr().err


@pytest.mark.parametrize("algo", [*LEARNERS, "d3rlpy:TD3PlusBC", "d3rlpy:BCQ"])
def test_no_built_in_learner_is_refused_on_one_robot(algo):
    learned = learn(settings_for(algo, "none", None, SINGLE)).weights
    assert all(learned[name].equal(learned[f"0{name[1:]}"]) for name in learned)
