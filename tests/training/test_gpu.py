from pathlib import Path

import numpy as np
import pytest
import torch

import cl_orl
from cl_orl import Replay
from cl_orl.config.plugins import find_plugin
from cl_orl.config.registry import SELECTORS, STRATEGIES
from cl_orl.training import task_trainer
from cl_orl.training.capture.cuda_graphs import Graphs
from cl_orl.training.devices import full_precision
from cl_orl.training.updater import Updater
from tests.helpers import (
    GENERATIVE,
    LEARNERS,
    REPLAYS,
    SMALL,
    make_learner,
    make_rows,
    make_task,
    three_tasks,
)

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@needs_gpu
def test_updates_on_the_gpu_equal_the_cpu_s():
    weights = []
    for device in ("cpu", "cuda:0"):
        learner, strategy = make_learner(device=device, target_smoothing_sigma=0.0), Replay()
        strategy.memory.add(make_rows(1, device=device))
        updater = Updater(learner, strategy, make_task(1, device=device))
        with full_precision():
            for step in range(20):
                updater.update(step, make_rows(32, 1, step, device))
        weights.append(learner.snapshot())
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0, check_device=False)


@needs_gpu
@pytest.mark.parametrize(
    "options",
    [
        *({"replay": replay} for replay in REPLAYS),
        *({"replay": "orl", "select": select} for select in SELECTORS.built_in),
        *({"algo": algo, "replay": "orl"} for algo in ("iql", "cql", "mopo", "d3rlpy:ReBRAC")),
        {"algo": "combo", "replay": "bc", "set": {"replay_model": True}},
    ],
)
def test_a_whole_run_on_the_gpu(run, options):
    result = run(**options, device="auto")
    assert result.provenance["device"] == "cuda:0"
    seen = np.ones((1, 20), np.float32)
    on_cpu, on_gpu = (result.policy(0, device=device).predict(seen) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(on_cpu, on_gpu, atol=1e-2)


@needs_gpu
@pytest.mark.parametrize("algo", GENERATIVE)
def test_a_generative_run_on_the_gpu(run, algo, capsys):
    result = run(algo=algo, replay="orl", device="auto")
    assert "cannot be recorded" not in capsys.readouterr().err
    actions = result.policy(0, device="cuda").predict(np.ones((3, 20), np.float32))
    assert result.provenance["device"] == "cuda:0"
    assert (np.abs(actions) <= 1).all()


@needs_gpu
@pytest.mark.parametrize(
    ("algo", "replay"),
    [*(("td3_plus_bc", x) for x in REPLAYS), *((x, "orl") for x in LEARNERS)],
)
def test_graphs_learn_what_eager_updates_do(algo, replay, monkeypatch, caplog):
    def learned():
        often = {"rollout_interval": 5} if algo in ("mopo", "combo") else {}
        learner = make_learner(algo, device="cuda:0", **often)
        strategy = find_plugin(STRATEGIES, replay).cls()
        vars(strategy).update(samples=2, most_rows=20)
        with full_precision():
            return three_tasks(learner, strategy)

    captured = learned()
    assert captured.repeater.replays
    assert not caplog.text
    monkeypatch.setattr(task_trainer, "is_capturable", lambda plugin: False)
    weights = (trainer.learner.snapshot() for trainer in (captured, learned()))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@needs_gpu
def test_runs_that_share_the_gpu_have_the_returns_of_runs_alone(run, tiny):
    grid = {"replay": "orl", "steps": 500, "set": SMALL, "device": "cuda:0", "progress": False}
    cl_orl.sweep(tiny, seeds=range(4), workers=4, reference=False, out="all", **grid)
    runs = [cl_orl.load_run(path.parent) for path in Path("all").glob("*/result.json")]
    assert len(runs) == 4
    for shared in runs:
        np.testing.assert_allclose(shared.returns, run(seed=shared.config["seed"], **grid).returns)


@needs_gpu
def test_the_gpu_works_on_after_a_capture_has_failed():
    device = torch.device("cuda:0")
    x, stream = torch.ones(2, device=device), torch.Generator(device)
    with pytest.raises(RuntimeError):
        Graphs(device).add(lambda: x.normal_(generator=stream).sum().item(), [stream])
    launch = Graphs(device).add(lambda: x.add_(1), [])
    before = x.normal_().normal_(generator=stream).clone()
    launch()
    assert torch.equal(x, before + 1)
