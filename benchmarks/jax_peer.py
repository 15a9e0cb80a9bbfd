"""TD3+BC in JAX, as fast as we could make it: data on the device, and one `jit` around a `scan`.

It makes the same updates as cl-orl and d3rlpy, with their default networks and settings.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

Layers = list[tuple[jax.Array, jax.Array]]

HIDDEN, BATCH, GAMMA, TAU, ALPHA, SIGMA, CLIP = (256, 256), 256, 0.99, 0.005, 1.0, 0.2, 0.5
ADAM = optax.adam(3e-4)


class Rows(NamedTuple):
    observations: Any
    actions: Any
    rewards: Any
    next_observations: Any
    terminals: Any


class State(NamedTuple):
    actor: Layers
    critics: list[Layers]
    target_actor: Layers
    target_critics: list[Layers]
    actor_moments: Any
    critic_moments: Any

    @classmethod
    def of(cls, actor: Layers, critics: list[Layers]) -> "State":
        targets = jax.tree.map(jnp.copy, (actor, critics))
        return cls(actor, critics, *targets, ADAM.init(actor), ADAM.init(critics))


def new_state(key: jax.Array, observations: int, actions: int) -> State:
    def network(key: jax.Array, sizes: Sequence[int]) -> Layers:
        keys = jax.random.split(key, len(sizes) - 1)
        return [
            (jax.random.uniform(own, shape, minval=-1) / shape[0] ** 0.5, jnp.zeros(shape[1]))
            for own, shape in zip(keys, pairwise(sizes), strict=True)
        ]

    first, *others = jax.random.split(key, 3)
    critics = [network(own, (observations + actions, *HIDDEN, 1)) for own in others]
    return State.of(network(first, (observations, *HIDDEN, actions)), critics)


def forward(layers: Layers, *inputs: jax.Array) -> jax.Array:
    values = jnp.concatenate(inputs, axis=1)
    for weight, bias in layers[:-1]:
        values = jax.nn.relu(values @ weight + bias)
    return values @ layers[-1][0] + layers[-1][1]


def train_critics(state: State, rows: Rows, noise: jax.Array) -> State:
    following = jnp.tanh(forward(state.target_actor, rows.next_observations))
    following = (following + (SIGMA * noise).clip(-CLIP, CLIP)).clip(-1, 1)
    values = (forward(q, rows.next_observations, following)[:, 0] for q in state.target_critics)
    targets = rows.rewards + GAMMA * (1 - rows.terminals) * jnp.minimum(*values)

    def loss(critics: list[Layers]) -> Any:
        values = (forward(q, rows.observations, rows.actions)[:, 0] for q in critics)
        return sum(jnp.square(own - targets).mean() for own in values)

    change, moments = ADAM.update(jax.grad(loss)(state.critics), state.critic_moments)
    return state._replace(
        critics=optax.apply_updates(state.critics, change), critic_moments=moments
    )


def train_actor(state: State, rows: Rows) -> State:
    def loss(actor: Layers) -> Any:
        actions = jnp.tanh(forward(actor, rows.observations))
        values = forward(state.critics[0], rows.observations, actions)
        weight = ALPHA / jax.lax.stop_gradient(jnp.abs(values).mean())
        return jnp.square(actions - rows.actions).mean() - weight * values.mean()

    change, moments = ADAM.update(jax.grad(loss)(state.actor), state.actor_moments)
    actor = optax.apply_updates(state.actor, change)
    targets = (state.target_actor, state.target_critics)
    targets = optax.incremental_update((actor, state.critics), targets, TAU)
    return State(actor, state.critics, *targets, moments, state.critic_moments)


def train(state: State, key: jax.Array, data: Rows, periods: int) -> State:
    """Each period is two updates, of which the first also trains the actor."""

    def period(state: State, drawn: tuple[jax.Array, jax.Array]) -> tuple[State, None]:
        indices, noise = drawn
        first, second = (Rows(*(column[chosen] for column in data)) for chosen in indices)
        state = train_actor(train_critics(state, first, noise[0]), first)
        return train_critics(state, second, noise[1]), None

    for_rows, for_noise = jax.random.split(key)
    indices = jax.random.randint(for_rows, (periods, 2, BATCH), 0, len(data.rewards))
    noise = jax.random.normal(for_noise, (*indices.shape, data.actions.shape[1]))
    return jax.lax.scan(period, state, (indices, noise))[0]


def updates(columns: Sequence[np.ndarray], count: int, seeds: int = 1) -> Callable[[], int]:
    """Work of `count` updates for each seed. Several go through `vmap`."""
    data = Rows(*(jnp.asarray(column, jnp.float32) for column in columns))
    begin = partial(new_state, observations=columns[0].shape[1], actions=columns[1].shape[1])

    def advance(state: State, key: jax.Array, data: Rows) -> tuple[State, jax.Array]:
        now, later = jax.random.split(key)
        return train(state, now, data, count // 2), later

    key = jax.random.key(0)
    if seeds > 1:
        key, begin = jax.random.split(key, seeds), jax.vmap(begin)
        advance = jax.vmap(advance, (0, 0, None))
    carried, compiled = (jax.jit(begin)(key), key), jax.jit(advance, donate_argnums=0)

    def work() -> int:
        nonlocal carried
        carried = jax.block_until_ready(compiled(*carried, data))
        return count * seeds

    return work
