"""The network of the Decision Transformer: d3rlpy's, as one flat vector with a head per task."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from d3rlpy.algos import DecisionTransformerConfig
from d3rlpy.models.builders import create_continuous_decision_transformer
from torch import Tensor, nn
from torch.nn.functional import embedding

from cl_orl.errors import UsageError
from cl_orl.nets.activations import ACTIVATIONS
from cl_orl.nets.adapters import Rerun
from cl_orl.nets.encoders import encoded, linear_layers_of
from cl_orl.nets.heads import new_heads, with_one_hot
from cl_orl.nets.layout import Layout, Tasks, repeated
from cl_orl.nets.normalisation import Norm
from cl_orl.nets.parameters import Parameters
from cl_orl.nets.passes import Pass

Uniform = Callable[[int], Tensor]
"""Draws so many uniform numbers for each row."""
_TOKENS = 3  # A step's return-to-go, state and action.
_EMBEDDING_EPS, _BLOCK_EPS, _HIDDEN = 1e-5, 0.003, -10_000.0  # As in d3rlpy.
_POSITIONS = "_position_encoding._embed.weight"


class Context(NamedTuple):
    """What a transformer reads: the last K steps of each row's episode, as [rows, K, ...]."""

    returns_to_go: Tensor
    observations: Tensor
    actions: Tensor
    """The last is the one to predict, and is not read."""
    timesteps: Tensor
    """From 1 to `max_timestep`, and 0 for the padding before an episode's start."""


class Cache(NamedTuple):
    """What was computed for the last 3K - 1 tokens and does not change as the window moves on.

    Deeper blocks have seen tokens that leave the window, so their keys and values would differ.
    """

    tokens: Tensor
    """Their embeddings."""
    keys_and_values: Tensor
    """Those of the first block."""
    timesteps: Tensor


class Transformer(Parameters):
    """A causal GPT-2 over the tokens (return-to-go, state, action), which predicts each action.

    It starts with the weights that d3rlpy would give it. The last block computes only the tokens
    that are read out.

    Args:
        stride: How many consecutive time steps share one learned embedding.
    """

    def __init__(self, config: DecisionTransformerConfig, layout: Layout, stride: int = 1) -> None:
        self.config, self.outputs, self.stride = config, layout.action_size, stride
        inputs = layout.observation_size + layout.one_hot_size
        settings = {name: getattr(config, name) for name in _D3RLPY_SETTINGS}
        settings["max_timestep"] = -(-config.max_timestep // stride)
        stock = create_continuous_decision_transformer(
            (inputs,), self.outputs, **settings, device="cpu", enable_ddp=False
        )
        self.width = stock.get_parameter(_POSITIONS).shape[1]
        if self.width % config.num_heads:
            raise UsageError(
                f"algo.num_heads is {config.num_heads}, which does not divide the transformer's "
                f"width, {self.width}. That is the last of the encoder's hidden units."
            )
        blocks = [torch.cat(parts, dim=-1)[None] for parts in self._parts_of_blocks(stock)]
        super().__init__([*blocks, new_heads(self.width, self.outputs, layout, 1)], layout)
        self.encoder = stock.get_submodule("_encoder").to("meta")  # Only its structure.

    @property
    def layer_sizes(self) -> list[tuple[int, int]]:
        """The encoder's layers, the actions' embedding, five in each block, and the head."""
        width = self.width
        block = [(width, 2 * width), (width, width), (width, width)]
        block += [(width, 4 * width), (4 * width, width)]
        encoder = linear_layers_of(self.encoder) or super().layer_sizes
        blocks = block * self.config.num_layers
        return [*encoder, (self.outputs, width), *blocks, (width, self.outputs)]

    def __call__(
        self, context: Context, task: Tasks, *, last_only: bool, dropout: Uniform | None = None
    ) -> Tensor:
        """The action at each step, or at the last only, before its tanh: [rows, steps, size]."""

        def rerun(other: Transformer) -> Tensor:
            return other(context, task, last_only=last_only)

        run = _TransformerPass(self, task, rerun, dropout)
        tokens = run.embedded(context, context.timesteps).flatten(1, 2)[:, :-1]
        timesteps = context.timesteps.repeat_interleave(_TOKENS, dim=1)[:, :-1]
        read_out = slice(-1, None) if last_only else slice(1, None, _TOKENS)
        return run.outputs(run.normalised_inputs(tokens), timesteps, read_out)[0]

    def empty_cache(self, rows: int) -> Cache:
        """The cache before an episode's first step."""
        shape, new = (rows, _TOKENS * self.config.context_size - 1), self.weights.new_zeros
        return Cache(new(*shape, self.width), new(*shape, 2 * self.width), new(shape).long())

    def next_step(self, latest: Context, cache: Cache, task: Tasks) -> tuple[Tensor, Cache]:
        """The `last_only` action and the next cache, for a network without an adapter.

        `latest` has one step, but with the action of the step before.
        """
        run, kept = _TransformerPass(self, task, lambda other: None, None), -cache.tokens.shape[1]
        before = cache.timesteps[:, -1:]
        new = run.normalised_inputs(run.embedded(latest, before)[:, 0].roll(1, dims=1))
        tokens = torch.cat([cache.tokens, new], dim=1)[:, kept:]
        timesteps = torch.cat([cache.timesteps, before, *[latest.timesteps] * 2], dim=1)[:, kept:]
        known = cache.keys_and_values[:, _TOKENS:]
        outputs, keys_and_values = run.outputs(tokens, timesteps, slice(-1, None), known)
        return outputs, Cache(tokens, keys_and_values, timesteps)

    def time_embedding(self, timesteps: Tensor, table: Tensor) -> Tensor:
        """The row of the table for each time step. Row 0 is the padding's."""
        return embedding((timesteps + (self.stride - 1)) // self.stride, table)

    @torch.no_grad()
    def copy_into(self, stock: nn.Module, task: int) -> None:
        """Give one task's weights to d3rlpy's transformer, which has no padding and no one-hot."""
        *trunk, heads = self.blocks(self.weights.detach())
        trunk = [block[0] for block in trunk]
        if self.layout.one_hot_size:
            # For a fixed task the one-hot input is a constant, which the first bias absorbs.
            trunk[1] = trunk[1] + trunk[0][self.layout.observation_size + task]
        table = len(list(self.encoder.parameters()))
        steps = torch.arange(len(stock.get_parameter(_POSITIONS)), device=heads.device)
        trunk[table] = self.time_embedding(steps, trunk[table])
        head, output = heads[0, task if self.heads > 1 else 0], stock.get_submodule("_output")
        pairs = list(zip(output.parameters(), (head[:, :-1], head[:, -1]), strict=True))
        for parts, block in zip(self._parts_of_blocks(stock), trunk, strict=True):
            pairs += zip(parts, block.chunk(len(parts), dim=-1), strict=True)  # type: ignore[arg-type]
        for own, value in pairs:
            own.copy_(value[tuple(map(slice, own.shape))])

    def _parts_of_blocks(self, stock: nn.Module) -> list[list[Tensor]]:
        """For each block of the trunk, views of the tensors of d3rlpy's that it joins."""
        layers = [["_action_embed"], ["_rtg_embed"], ["_embed_ln"]]
        for index in range(self.config.num_layers):
            block = f"_gpt2._transformer.{index}."
            layers += [[block + name for name in names.split()] for names in _BLOCK_LAYERS]
        layers.append(["_gpt2._layer_norm"])
        return [
            *([tensor.data.t()] for tensor in stock.get_submodule("_encoder").parameters()),
            [stock.get_parameter(_POSITIONS).data],
            *(
                [stock.get_parameter(f"{name}.{kind}").data.t() for name in names]
                for names in layers
                for kind in ("weight", "bias")
            ),
        ]


_D3RLPY_SETTINGS = (
    *("encoder_factory", "num_heads", "max_timestep", "num_layers", "context_size"),
    *("attn_dropout", "resid_dropout", "embed_dropout"),
    *("activation_type", "position_encoding_type"),
)
_BLOCK_LAYERS = (
    *("_layer_norm1", "_attention._k _attention._v", "_attention._q", "_attention._proj"),
    *("_layer_norm2", "_mlp._l1", "_mlp._l2"),
)


class _TransformerPass(Pass):
    """The stages of one pass, which have to be called in the order of the network's blocks."""

    def __init__(
        self,
        network: Transformer,
        task: Tasks,
        rerun: Rerun,
        dropout: Uniform | None,
    ) -> None:
        super().__init__(network, task, rerun)
        self._network, self._config, self._dropout = network, network.config, dropout

    def embedded(self, context: Context, action_times: Tensor) -> Tensor:
        """The three tokens of each step: [rows, steps, 3, width]."""
        network, observations = self._network, context.observations
        tasks = repeated(self._task, observations.shape[1])
        inputs = with_one_hot(observations.flatten(0, 1), tasks, network.layout)[None]

        def adapt(inputs: Tensor, outputs: Tensor) -> Tensor:
            return self.adapted(observations, inputs, outputs).view_as(outputs)

        states = encoded(network.encoder, inputs, self.blocks, adapt)
        positions = next(self.blocks)[0]
        now = then = network.time_embedding(context.timesteps, positions)
        if action_times is not context.timesteps:
            then = network.time_embedding(action_times, positions)
        actions = self.linear(context.actions, reads_inputs=True)
        slope, bias = next(self.blocks), next(self.blocks)
        returns = torch.addcmul(bias, context.returns_to_go.unsqueeze(2), slope)
        return torch.stack([returns + now, states.view_as(now) + now, actions + then], dim=2)

    def normalised_inputs(self, tokens: Tensor) -> Tensor:
        return self._dropped(self._norm(tokens, _EMBEDDING_EPS), self._config.embed_dropout)

    def outputs(
        self, tokens: Tensor, timesteps: Tensor, read_out: slice, known: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The heads' outputs at the tokens `read_out`, and the first block's keys and values.

        Those of its earliest tokens may be `known`.
        """
        config, order = self._config, torch.arange(tokens.shape[1], device=tokens.device)
        is_hidden = (order > order[:, None]) | (timesteps == 0).unsqueeze(1)
        masks, computed = is_hidden.unsqueeze(1) * _HIDDEN, []
        for depth in range(config.num_layers):
            asking = read_out if depth == config.num_layers - 1 else slice(None)
            normalised = self._norm(tokens, _BLOCK_EPS)
            if known is None or depth > 0:
                computed.append(self.linear(normalised))
            else:
                new = self.linear(normalised[:, known.shape[1] :])
                computed.append(torch.cat([known, new], dim=1))
            queries = self.linear(normalised[:, asking])
            attended = self.linear(self._attention(queries, computed[-1], masks[:, :, asking]))
            tokens = tokens[:, asking] + self._dropped(attended, config.resid_dropout)
            hidden = self.linear(self._norm(tokens, _BLOCK_EPS))
            hidden = self.linear(ACTIVATIONS[config.activation_type](hidden))
            tokens = tokens + self._dropped(hidden, config.resid_dropout)
        return self.heads(self._norm(tokens, _BLOCK_EPS)), computed[0]

    def _attention(self, queries: Tensor, keys_and_values: Tensor, masks: Tensor) -> Tensor:
        heads = self._config.num_heads
        queries, keys, values = (
            x.unflatten(2, (heads, -1)).transpose(1, 2)
            for x in (queries, *keys_and_values.chunk(2, dim=2))
        )
        scores = torch.add(masks, _product(queries, keys.mT), alpha=1 / math.sqrt(keys.shape[3]))
        weights = self._dropped(scores.softmax(3), self._config.attn_dropout)
        return _product(weights, values).transpose(1, 2).flatten(2)

    def _norm(self, tokens: Tensor, eps: float) -> Tensor:
        norm = Norm(next(self.blocks).unsqueeze(1), next(self.blocks).unsqueeze(1), eps)
        return norm(tokens.reshape(1, -1, tokens.shape[2])).view(tokens.shape)

    def _dropped(self, values: Tensor, rate: float) -> Tensor:
        if self._dropout is None or not rate:
            return values
        uniform = self._dropout(values[0].numel()).view(values.shape)
        return values * ((uniform >= rate) / (1 - rate))


def _product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right. With one row, its gradient would be a `bmm` that a GPU must not get."""
    if left.shape[-2] > 1 or left.is_cpu:
        return left @ right
    return (left.mT * right).sum(-2, keepdim=True)
