import numpy as np
import pytest
import torch

from cl_orl import Replay
from cl_orl.engine.placement import choose_device, full_precision
from cl_orl.engine.updater import Updater
from cl_orl.experiment.registry import SELECTORS, STRATEGIES
from tests.helpers import GENERATIVE, make_learner, make_rows, make_task

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize(("gpus", "expected"), [(0, "cpu"), (2, "cuda:0")])
def test_auto_takes_a_gpu_when_there_is_one(monkeypatch, gpus, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert str(choose_device("auto")) == expected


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
        *({"replay": replay} for replay in STRATEGIES.built_in),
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
def test_a_generative_run_on_the_gpu(run, algo):
    result = run(algo=algo, replay="orl", device="auto")
    actions = result.policy(0, device="cuda").predict(np.ones((3, 20), np.float32))
    assert result.provenance["device"] == "cuda:0"
    assert (np.abs(actions) <= 1).all()
