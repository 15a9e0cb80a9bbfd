"""Recording a step, and checking its replay. A GPU puts the same kernels into a graph."""

import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cl_orl.training.capture import repeater as capture
from cl_orl.training.capture.recording import record
from cl_orl.training.capture.repeater import MISMATCH, Repeater

DEVICES = [
    "cpu",
    pytest.param(
        "cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
    ),
]
CPU = torch.device("cpu")

CHANGES = [
    lambda x, y, stream: y + x,
    lambda x, y, stream: y.tanh().t(),
    lambda x, y, stream: y * torch.ones_like(y + 1) * torch.arange(3, device=x.device),
    lambda x, y, stream: torch.zeros_like(y).add_(y, alpha=0.5),
    lambda x, y, stream: y + torch.randn(3, generator=stream, device=x.device),
    lambda x, y, stream: y + torch.rand(3, device=x.device),
    lambda x, y, stream: y.sort(1).values + y.max(0).indices,
    lambda x, y, stream: (y.bfloat16() @ x.bfloat16()).float().sin(),
    lambda x, y, stream: x.lerp_(y.cos(), 0.3).clone(),
    lambda x, y, stream: torch.mul(y, 0.5, out=y.new_empty(0)),
]


def outputs_of(program, device, records):
    """Two kinds of step take turns. They share state, generators and buffers."""
    torch.manual_seed(0)
    x, stream = torch.randn(3, 3, device=device), torch.Generator(device)
    repeater, outputs = Repeater("Steps", torch.device(device), records=records), []

    def step(changes):
        y = x * 1
        for change in changes:
            y = CHANGES[change](x, y, stream)
        x.copy_(y.tanh())
        return y

    for number in range(12):
        if number % 5 == 0:
            stream.manual_seed(number)
        changes = program[:: 1 if number % 2 else -1]
        outputs.append(repeater.run(number % 2, lambda changes=changes: step(changes)))
    assert len(repeater.replays) == 2 * records
    return outputs


@pytest.mark.parametrize("device", DEVICES)
@given(st.lists(st.integers(0, len(CHANGES) - 1), max_size=8))
def test_any_program_gives_the_same_numbers_replayed(device, program):
    replayed, eager = (outputs_of(program, device, records) for records in (True, False))
    torch.testing.assert_close(replayed, eager, rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fault", ["number", "rebinding", "branch"])
def test_a_frozen_python_value_is_caught_before_it_is_used(device, fault, caplog):
    def totals(records):
        state = {"calls": 0, "total": torch.zeros(2, device=device)}
        repeater = Repeater("Steps", torch.device(device), records=records)

        def step():
            state["calls"] += 1
            if fault == "rebinding":
                state["total"] = state["total"] + 1
            elif fault == "number" or state["calls"] % 2:
                state["total"] += state["calls"]
            return state["total"].clone()

        return [repeater.run(0, step).tolist() for _ in range(6)], repeater.obstacle

    assert totals(records=True) == (totals(records=False)[0], MISMATCH)
    assert caplog.text.count("Steps cannot be recorded") == 1


def test_a_number_that_changes_too_slowly_to_show_in_the_results_is_caught():
    x, repeater = torch.ones(2), Repeater("Steps", CPU)
    for number in range(4):
        repeater.run(0, lambda number=number: x * (1 - number / 1e12))
    assert repeater.obstacle == MISMATCH


def test_a_user_s_code_is_checked_at_growing_intervals_which_changes_nothing():
    x, calls, repeater = torch.zeros(()), [], Repeater("Steps", CPU, reads=[lambda: None])
    for number in range(3000):
        repeater.run(0, lambda number=number: calls.append(number) or x.add_(1))
    assert (calls, x) == ([0, 1, 2, 34, 258, 2050], 3000)


def test_a_step_that_the_device_refuses_is_made_once_and_then_eagerly(monkeypatch):
    def refuse(self, recording):
        raise RuntimeError("operation not permitted when stream is capturing\nMore lines.")

    monkeypatch.setattr(capture.Repeater, "_replay_of", refuse)
    x, repeater = torch.zeros(()), Repeater("Steps", CPU)
    assert [int(repeater.run(0, lambda: x.add_(1))) for _ in range(5)] == [1, 2, 3, 4, 5]
    assert repeater.obstacle == "operation not permitted when stream is capturing"


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x * float(x.sum()),
        lambda x: x[x > 0],
        lambda x: x.index_put((x > 0,), x[0]),
        lambda x: x.nonzero(),
        lambda x: x + torch.tensor([1.0, 2.0]),
        lambda x: x.to("meta"),
        lambda x: x * x.tolist()[0],
        lambda x: x * float(x.numpy()[0]),
    ],
)
def test_a_step_that_needs_the_host_is_refused(step):
    x = torch.ones(2)
    assert record(lambda: step(x), CPU)[1].obstacle


def test_recording_holds_no_temporary():
    x, temporaries = torch.ones(2), []

    def step():
        temporaries.append(weakref.ref((y := x + 1).untyped_storage()))
        return y * 2

    result, recording = record(step, CPU)
    assert (result.tolist(), len(recording.calls), temporaries[0]()) == ([4, 4], 2, None)
