"""The denoiser of trajectories: a U-Net of convolutions over time, as in Janner et al., 2022."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from d3rlpy.serializable_config import DynamicConfig
from pydantic import Field
from torch import Tensor, nn

from cl_orl.errors import UsageError
from cl_orl.nets.activations import ACTIVATIONS
from cl_orl.nets.denoiser import time_features
from cl_orl.nets.heads import new_heads
from cl_orl.nets.layout import Layout, MixedTasks, Tasks, repeated
from cl_orl.nets.normalisation import Norm
from cl_orl.nets.parameters import Parameters
from cl_orl.nets.passes import Pass

_GROUPS, _EPS = 8, 1e-5


@dataclass
class UNetConfig(DynamicConfig):
    """The sizes of a temporal U-Net.

    Args:
        hidden_units: The channels at each level. Each level has half the steps of the one above.
        blocks: The residual blocks at each level, on the way down and again on the way up.
        kernel_size: The steps that a convolution spans.
        activation: What follows each group normalisation.
    """

    hidden_units: Sequence[int] = (128, 512, 1024)
    blocks: Annotated[int, Field(ge=1, le=8)] = 2
    kernel_size: Annotated[int, Field(ge=1, le=15)] = 5
    activation: Annotated[Literal["mish", "swish", "gelu", "relu"], Field()] = "mish"

    def check(self, horizon: int) -> None:
        """Refuse sizes that do not fit together, or windows of this many steps."""
        if any(width % _GROUPS for width in self.hidden_units):
            raise UsageError(f"algo.unet.hidden_units must be multiples of {_GROUPS}.")
        if horizon % (step := 2 ** (len(self.hidden_units) - 1)):
            raise UsageError(
                f"A U-Net of {len(self.hidden_units)} levels needs an algo.horizon that is a "
                f"multiple of {step}, not {horizon}."
            )


class TemporalUNet(Parameters):
    """F(x, t, s, c) for a noisy window x, whose first state is replaced by the true one, s.

    The condition c is the task, unless `heads=single`, and any further numbers. Its embedding is
    added to the time's. Each task's head is the last, pointwise convolution.

    Args:
        shape: A window's steps, and the numbers in each. Those begin with the state.
        conditions: How many further numbers the condition has.
    """

    def __init__(
        self, config: UNetConfig, layout: Layout, shape: tuple[int, int], conditions: int
    ) -> None:
        self.config, self.shape, self.outputs = config, shape, shape[0] * shape[1]
        self.conditions = conditions
        self.labels = 0 if layout.heads == "single" else layout.tasks
        builder, size = _Builder(), self.labels + conditions
        self._features(builder, torch.zeros(1, *shape), torch.zeros(1), torch.zeros(1, size))
        heads = new_heads(width := config.hidden_units[0], shape[1], layout, 1)
        super().__init__([*builder.made, heads], layout)
        self.linear_sizes = [*builder.sizes, (width, shape[1])]

    @property
    def layer_sizes(self) -> list[tuple[int, int]]:
        """To an adapter, a convolution is a linear layer on the steps that it spans."""
        return self.linear_sizes

    def __call__(
        self,
        x: Tensor,
        times: Tensor,
        observations: Tensor,
        task: Tasks,
        condition: Tensor | None = None,
    ) -> Tensor:
        """As `Denoiser`, with each window flat. The default is the usual `condition`."""
        rows, copies, _ = x.shape
        if condition is None:
            condition = self.condition(observations.new_zeros(rows, self.conditions), task)
        pinned = observations.unsqueeze(1).expand(-1, copies, -1)
        windows = torch.cat([pinned, x[:, :, pinned.shape[2] :]], dim=2).view(-1, *self.shape)
        inputs = x, times, observations, task, condition
        run = _UNetPass(self, repeated(task, copies), lambda other: other(*inputs))
        each_time = times.expand(rows, copies).flatten()
        each_condition = condition.unsqueeze(1).expand(-1, copies, -1).flatten(0, 1)
        features = self._features(run, windows, each_time, each_condition)
        return run.heads(features).view(x.shape)

    def condition(self, numbers: Tensor, task: Tasks) -> Tensor:
        """The task's one-hot, unless `heads=single`, followed by these numbers plus 1.

        A row of zeros stands for no condition, which the added 1 keeps apart from a number of 0.
        """
        if not self.labels:
            return numbers + 1
        codes = torch.eye(self.labels, device=numbers.device)
        own = codes[task.indices if isinstance(task, MixedTasks) else task]
        return torch.cat([own.expand(numbers.shape[0], -1), numbers + 1], dim=1)

    def _features(
        self, run: "_UNetPass | _Builder", x: Tensor, times: Tensor, condition: Tensor
    ) -> Tensor:
        config, activate = self.config, ACTIVATIONS[self.config.activation]
        *upper, _ = widths = config.hidden_units

        def embedded(values: Tensor) -> Tensor:
            hidden = activate(run.layer(values, 2 * widths[0], reads_inputs=True))
            return run.layer(hidden, widths[0])

        context = embedded(time_features(times, widths[0]))
        context = activate(context + embedded(condition) if condition.shape[1] else context)

        def convolved(x: Tensor, width: int) -> Tensor:
            spans, is_first = _spans(x, config.kernel_size), x.shape[2] == self.shape[1]
            return activate(run.normalised(run.layer(spans, width, reads_inputs=is_first)))

        def blocks(x: Tensor, width: int) -> Tensor:
            for _ in range(config.blocks):
                hidden = convolved(x, width) + run.layer(context, width).unsqueeze(1)
                skip = x if x.shape[2] == width else run.layer(x, width, reads_inputs=True)
                x = convolved(hidden, width) + skip
            return x

        skips = []
        for width in upper:
            skips.append(x := blocks(x, width))
            x = run.layer(x.reshape(x.shape[0], -1, 2 * width), width)  # Two steps become one.
        x = blocks(x, widths[-1])
        for width in reversed(upper):
            x = run.layer(x, 2 * width).view(x.shape[0], -1, width)
            x = blocks(torch.cat([x, skips.pop()], dim=2), width)
        return convolved(x, widths[0])


def _spans(x: Tensor, size: int) -> Tensor:
    """For each step of [rows, steps, channels], the channels of so many steps around it."""
    (rows, steps, _), order = x.shape, torch.arange(x.shape[1], device=x.device)
    wanted = order[:, None] + torch.arange(size, device=x.device) - (size - 1) // 2
    picks = (wanted.view(1, -1, 1) == order).float()
    # One product is quicker than padding and slicing. A GPU must not get one of inner size 1.
    spans = picks * x if steps == 1 else torch.bmm(picks.expand(rows, -1, -1), x)
    return spans.view(rows, steps, -1)


class _UNetPass(Pass):
    def layer(self, values: Tensor, width: int, *, reads_inputs: bool = False) -> Tensor:
        return self.linear(values, reads_inputs=reads_inputs)

    def normalised(self, values: Tensor) -> Tensor:
        """Group normalisation, as a LayerNorm over each group's channels at all steps."""
        groups = values.unflatten(2, (_GROUPS, -1)).transpose(1, 2)
        ones = values.new_ones(1, 1, size := groups.shape[2] * groups.shape[3])
        standard = Norm(ones, 0 * ones, _EPS)(groups.reshape(1, -1, size)).view(groups.shape)
        gain, bias = next(self.blocks), next(self.blocks)
        return torch.addcmul(bias, standard.transpose(1, 2).flatten(2), gain)


class _Builder:
    """Stands in for a pass, and makes each layer's initial weights as the pass asks for it."""

    def __init__(self) -> None:
        self.made: list[Tensor] = []
        self.sizes: list[tuple[int, int]] = []

    def layer(self, values: Tensor, width: int, *, reads_inputs: bool = False) -> Tensor:
        self.sizes.append((values.shape[-1], width))
        layer = nn.Linear(*self.sizes[-1])
        self.made += [layer.weight.T[None], layer.bias[None]]
        return values.new_zeros(*values.shape[:-1], width)

    def normalised(self, values: Tensor) -> Tensor:
        self.made += [torch.ones(1, values.shape[2]), torch.zeros(1, values.shape[2])]
        return values
