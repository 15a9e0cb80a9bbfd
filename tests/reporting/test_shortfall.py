"""A run says so if it learned a task far less well than its data shows to be possible."""

from pathlib import Path

import pytest

import cl_orl
from cl_orl.reporting.shortfall import shortfall_note


def note(done, just_learned, references=True, **config):
    """The note, had each task's return lain this share of the way from 0 to the data's 100."""
    done = done.model_copy(deep=True)
    done.config.update(config)
    for task, dataset in enumerate(done.provenance["datasets"]):
        scale = {"random": 0.0, "expert": 200.0, "source": "given"} if references else None
        dataset |= {"mean_return": 100.0, "references": scale}
        done.returns[0][task], done.returns[task + 1][task] = 0.0, 100.0 * just_learned[task]
    return " ".join(shortfall_note(done))


@pytest.mark.parametrize("references", [True, False])
def test_only_a_task_that_is_far_below_its_data_is_named(run, references):
    done = run()
    assert note(done, [0.9, 1.2], references) == ""
    assert "learning cheetah_dir:1, it scored far below" in note(done, [0.9, 0.4], references)


def test_the_remedy_is_that_of_the_likelier_cause(run):
    done = run(replay="ewc")
    assert "raise --steps" in str(done)
    assert "raise --steps" in note(done, [0, 0])
    assert "lower replay_alpha" in note(done, [1, 0])
    assert "heads=one_hot" in note(done, [1, 0], heads="single")
    assert "lower replay.orl.alpha or replay.ewc.alpha" in note(run(replay="orl+ewc"), [1, 0])


def test_zero_shot_transfer_is_shown_only_where_no_head_is_untrained(run):
    per_task, one_hot = run(), run(set={"heads": "one_hot"})
    assert per_task.metrics["zero_shot_transfer"] is not None
    assert "zero_shot" not in str(per_task)
    assert "zero_shot" in str(one_hot)
    for done, is_shown in ((per_task, False), (one_hot, True)):
        cl_orl.report(done.folder, out=f"{is_shown}.md")
        assert ("Zero-shot" in Path(f"{is_shown}.md").read_text(encoding="utf-8")) == is_shown
