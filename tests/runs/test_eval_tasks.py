"""Which tasks a run scores, and everything that reads a result in which some are not."""

import json

import pytest

import cl_orl
from cl_orl.evaluation.evaluator import Evaluator
from cl_orl.strategies.independent import Independent
from tests.helpers import SMALL, eager_if_short, interrupted, numbers

pytestmark = [pytest.mark.horizon(10), eager_if_short]

SEVEN = [0, 1, 0, 1, 0, 1, 0]
SEEN, ALL = {"eval_tasks": "seen"}, {"eval_tasks": "all"}


def scored(row):
    return [task for task, value in enumerate(row) if value is not None]


@pytest.mark.parametrize(("count", "default"), [(5, "all"), (6, "seen")])
def test_beyond_five_tasks_only_seen_ones_are_scored_by_default(run, count, default):
    result = run(tasks=SEVEN[:count], steps=2)
    assert result.config["eval_tasks"] == default
    expected = [list(range(count if default == "all" else i)) for i in range(count + 1)]
    for matrix in (result.scores, result.returns, result.policies):
        assert list(map(scored, matrix)) == expected
    assert ("eval_tasks=all" in str(result)) == (default == "seen")
    assert "without a simulator" not in str(result)


@pytest.mark.parametrize("options", [{"replay": "orl"}, {"replay": "independent"}])
def test_scoring_fewer_tasks_changes_no_score_and_only_the_zero_shot_metric(run, options):
    seen, every = (
        run(tasks=SEVEN, steps=2, set=which | {"eval_points": 2}, **options)
        for which in (SEEN, ALL)
    )
    for some, whole in zip(seen.curves, every.curves, strict=True):
        assert scored(whole["returns"]) == list(range(7))
        assert all(some["returns"][j] == whole["returns"][j] for j in scored(some["returns"]))
    assert seen.policies[-1] == every.policies[-1]
    assert every.metrics["zero_shot_transfer"] is not None
    assert seen.metrics == every.metrics | {"zero_shot_transfer": None}
    mid_task = [scored(point["scores"]) for point in seen.curves[1::2]]
    assert mid_task == [list(range(max(0, task - 4), task + 1)) for task in range(7)]


def test_a_policy_that_is_not_scored_is_not_built(run, monkeypatch):
    asked, policy = [], Independent.policy

    def noted(self, index, learner):
        asked.append(index)
        return policy(self, index, learner)

    monkeypatch.setattr(Independent, "policy", noted)
    run(tasks=SEVEN[:3], steps=2, replay="independent", set=SEEN)
    assert asked == [0, 0, 1, 0, 1, 2]


def test_a_single_head_is_scored_on_seen_tasks(run):
    seen, every = (run(steps=2, set=which | {"heads": "single"}) for which in (SEEN, ALL))
    assert seen.returns == [[None, None], [every.returns[1][0], None], every.returns[2]]


@pytest.mark.parametrize("which", [{}, ALL])
def test_a_long_run_resumes_under_the_setting_that_it_began_with(run, tmp_path, which):
    options, folder = {"tasks": SEVEN[:6], "steps": 2, "set": which}, tmp_path / "stopped"
    with interrupted(task=1):
        run(out=folder, **options)
    # With `all`, the identity is that of a run from before there was such a setting.
    identity = json.loads((folder / "run.json").read_bytes())["identity"]
    assert identity.get("eval_tasks") == (None if which else "seen")
    assert numbers(cl_orl.resume(folder, progress=False)) == numbers(run(**options))


def test_a_folder_with_the_other_setting_says_so(run):
    with pytest.raises(cl_orl.UsageError, match="eval_tasks is 'all' there and 'seen' here"):
        run(steps=2, set=SEEN, out=run(steps=2).folder)


def test_only_policies_that_were_scored_can_be_opened(run, tmp_path):
    result = run(steps=2, set=SEEN)
    assert [row.mean_return for row in result.evaluate(after=0).tasks] == result.returns[1][:1]
    for use in (
        lambda: result.evaluate(after=None),
        lambda: result.evaluate(1, after=0),
        lambda: result.estimate(1, after=0),
        lambda: result.policy(1, after=0),
        lambda: result.export(tmp_path / "policy.d3", 1, after=0),
    ):
        with pytest.raises(cl_orl.UsageError, match="--set eval_tasks=all"):
            use()


def test_a_shared_first_task_gives_the_numbers_of_a_run_alone(run, tiny, tmp_path, in_this_process):
    settings, out = SMALL | SEEN | {"eval_points": 2}, tmp_path / "sweep"
    cl_orl.sweep(tiny, replay=["orl"], steps=4, set=settings, out=out, progress=False)
    assert (out / ".first_tasks").is_dir()
    for replay in ("orl", "independent"):
        (folder,) = out.glob(f"*-{replay}-*")
        alone = run(replay=replay, steps=4, set=settings, threads=1)
        assert numbers(cl_orl.load_run(folder)) == numbers(alone)


def test_runs_that_end_a_shared_first_task_alike_play_its_policies_once(
    tiny, tmp_path, in_this_process, monkeypatch
):
    played, measures = [], Evaluator.measures

    def noted(self, policies, episodes):
        played.append(list(policies))
        return measures(self, policies, episodes)

    monkeypatch.setattr(Evaluator, "measures", noted)
    options = {"steps": 4, "set": SMALL | SEEN, "reference": False, "progress": False}
    cl_orl.sweep(tiny, replay=["none", "orl", "ewc"], out=tmp_path / "sweep", **options)
    assert played == [[0]] + [[0, 1]] * 3


def test_a_missing_score_of_a_seen_task_is_damage(run):
    path = run(steps=2, set=SEEN).folder / "result.json"
    content = json.loads(path.read_bytes())
    content["scores"][1][0] = None
    path.write_text(json.dumps(content))
    with pytest.raises(cl_orl.UsageError, match="damaged"):
        cl_orl.load_run(path.parent)


def test_latest_scores_each_task_when_it_is_learned_and_at_the_end(run):
    latest, seen = (
        run(tasks=SEVEN[:4], steps=2, set={"eval_tasks": which, "eval_points": 2})
        for which in ("latest", "seen")
    )
    for matrix in (latest.scores, latest.returns, latest.policies):
        assert list(map(scored, matrix)) == [[], [0], [1], [2], [0, 1, 2, 3]]
    assert [scored(point["scores"]) for point in latest.curves[-3:]] == [[2], [3], [0, 1, 2, 3]]
    assert latest.metrics == seen.metrics | {"max_forgetting": None} != seen.metrics
    assert "max_forgetting" not in str(latest)
    assert cl_orl.report(latest.folder).forgetting[0] == seen.metrics["forgetting"]
    with pytest.raises(cl_orl.UsageError, match="eval_tasks=latest"):
        latest.policy(0, after=1)
