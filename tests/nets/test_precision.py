import pytest
import torch
from d3rlpy.models import VectorEncoderFactory

from cl_orl import Network
from cl_orl.algos.dynamics.ensemble import Ensemble
from cl_orl.kernels.launch import kernels_off, kernels_on
from cl_orl.nets.denoiser import Denoiser, DenoiserConfig
from cl_orl.nets.layout import Layout
from cl_orl.nets.precision import inner_type, wide_layers_in
from cl_orl.training.devices import choose_precision
from tests.helpers import numbers, short_episodes

pytestmark = short_episodes

LAYOUT = Layout(5, 2, 2)


@pytest.fixture(params=["kernels", "pytorch"])
def _either_way(request):
    with kernels_on(1) if request.param == "kernels" else kernels_off():
        yield


def pass_of(kind, widths, dtype, offset=0.0):
    """The output, and its gradients in the weights and the inputs."""
    torch.manual_seed(0)
    inputs = torch.randn(64, 5, requires_grad=True)
    if kind == "denoiser":
        network = Denoiser(DenoiserConfig(widths), LAYOUT)
    else:
        network = Network(VectorEncoderFactory(widths, kind), 5, 2, LAYOUT, members=2)
    network.head_block(network.weights)[..., -1] += offset
    others = (torch.randn(64, 1, 2), torch.rand(64, 1)) if kind == "denoiser" else ()
    with wide_layers_in(dtype), network.trainable() as weights:
        output = network(*others, inputs, 1)
        return output.detach(), *torch.autograd.grad(output.square().sum(), (weights, inputs))


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("kind", ["relu", "swish", "denoiser"])
@pytest.mark.parametrize("widths", [[128, 128], [128, 128, 128, 16]])
def test_wide_layers_in_bfloat16_stay_near_float32(kind, widths):
    exact, rounded = (pass_of(kind, widths, dtype) for dtype in (torch.float32, torch.bfloat16))
    errors = [float((a - b).norm() / a.norm()) for a, b in zip(exact, rounded, strict=True)]
    assert all(tensor.dtype == torch.float32 for tensor in rounded)
    # A ReLU that flips changes its own row's gradient by much more than rounding does.
    assert all(0 < error < most for error, most in zip(errors, (0.01, 0.02, 0.1), strict=True))


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("kind", ["relu", "swish", "denoiser"])
def test_narrow_layers_and_large_outputs_are_not_rounded(kind):
    types = (torch.float32, torch.bfloat16)
    torch.testing.assert_close(*(pass_of(kind, [64, 64], t) for t in types), rtol=0, atol=0)
    large = (pass_of(kind, [128, 128], dtype, offset=400.0)[0] for dtype in types)
    torch.testing.assert_close(*large, rtol=0, atol=0.01)


@pytest.mark.parametrize(
    ("device", "instructions", "proven", "expected"),
    [
        ("cpu", True, True, torch.bfloat16),
        ("cpu", True, False, torch.float32),
        ("cpu", False, True, torch.float32),
        ("cuda", True, True, torch.float32),
    ],
)
def test_auto_rounds_only_where_that_is_faster_and_proven(
    monkeypatch, device, instructions, proven, expected
):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: instructions)
    assert choose_precision("auto", torch.device(device), proven=proven) == expected


def test_a_run_records_the_precision_that_it_used(run, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    wide = {"algo.critic_encoder_factory.hidden_units": "128,128"}
    auto, rounded, exact = (
        run(set=wide | {"precision": name}) for name in ("auto", "bfloat16", "float32")
    )
    assert numbers(auto) == numbers(rounded) != numbers(exact)
    monkeypatch.setattr("cl_orl.algos.td3_plus_bc.TD3PlusBC.bfloat16_steps", 19)
    longer = run(set=wide)
    assert numbers(longer) == numbers(exact)
    used = [it.provenance["precision"] for it in (auto, longer, run(algo="d3rlpy:ReBRAC"))]
    assert used == ["bfloat16", "float32", "float32"]


def test_rollouts_are_rounded_but_fitting_their_model_is_not(run, monkeypatch):
    seen, wide = {}, torch.zeros(128, 128)

    def watch(owner, name):
        method = getattr(owner, name)

        def watched(*args):
            seen.setdefault(name, set()).add(inner_type(wide))
            return method(*args)

        monkeypatch.setattr(owner, name, watched)

    watch(Ensemble, "step")
    watch(Ensemble, "load")
    run(algo="mopo", set={"precision": "bfloat16"})
    assert seen == {"step": {torch.bfloat16}, "load": {torch.float32}}
