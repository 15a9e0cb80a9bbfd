"""TD3+BC in JAX, as fast as we could make it: data on the device, and one `jit` around a `scan`.

It makes the same updates as cl-orl and d3rlpy, with their default networks and settings. With
`bfloat16` it rounds the same products as cl-orl: those between two hidden layers.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from peer_runs import Act, FineTune, Job

Layers = list[tuple[jax.Array, jax.Array]]
Product = Callable[[jax.Array, jax.Array], jax.Array]
Arrays = Mapping[str, np.ndarray]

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


@jax.custom_vjp
def rounded_product(values: jax.Array, weight: jax.Array) -> jax.Array:
    """A product of factors in bfloat16 with sums in float32, and likewise its gradients.

    On a CPU, JAX's own gradient of such a product is slower than float32.
    """
    return _rounded_forward(values, weight)[0]


_dot = partial(jnp.dot, preferred_element_type=jnp.float32)


def _rounded_forward(values: jax.Array, weight: jax.Array) -> tuple[jax.Array, Any]:
    factors = values.astype(jnp.bfloat16), weight.astype(jnp.bfloat16)
    return _dot(*factors), factors


def _rounded_backward(factors: Any, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    (values, weight), gradient = factors, gradient.astype(jnp.bfloat16)
    # The barrier makes XLA transpose first, which is faster than a transposing product.
    return _dot(gradient, weight.T), _dot(jax.lax.optimization_barrier(values.T), gradient)


rounded_product.defvjp(_rounded_forward, _rounded_backward)
PRODUCTS: dict[str, Product] = {"float32": jnp.matmul, "bfloat16": rounded_product}


def forward(wide: Product, layers: Layers, *inputs: jax.Array) -> jax.Array:
    values = jnp.concatenate(inputs, axis=1)
    for place, (weight, bias) in enumerate(layers[:-1]):
        values = jax.nn.relu((wide(values, weight) if place else values @ weight) + bias)
    return values @ layers[-1][0] + layers[-1][1]


def train_critics(wide: Product, state: State, rows: Rows, noise: jax.Array) -> State:
    following = jnp.tanh(forward(wide, state.target_actor, rows.next_observations))
    following = (following + (SIGMA * noise).clip(-CLIP, CLIP)).clip(-1, 1)
    values = (
        forward(wide, q, rows.next_observations, following)[:, 0] for q in state.target_critics
    )
    targets = rows.rewards + GAMMA * (1 - rows.terminals) * jnp.minimum(*values)

    def loss(critics: list[Layers]) -> Any:
        values = (forward(wide, q, rows.observations, rows.actions)[:, 0] for q in critics)
        return sum(jnp.square(own - targets).mean() for own in values)

    change, moments = ADAM.update(jax.grad(loss)(state.critics), state.critic_moments)
    return state._replace(
        critics=optax.apply_updates(state.critics, change), critic_moments=moments
    )


def train_actor(wide: Product, state: State, rows: Rows) -> State:
    def loss(actor: Layers) -> Any:
        actions = jnp.tanh(forward(wide, actor, rows.observations))
        values = forward(wide, state.critics[0], rows.observations, actions)
        weight = ALPHA / jax.lax.stop_gradient(jnp.abs(values).mean())
        return jnp.square(actions - rows.actions).mean() - weight * values.mean()

    change, moments = ADAM.update(jax.grad(loss)(state.actor), state.actor_moments)
    actor = optax.apply_updates(state.actor, change)
    targets = (state.target_actor, state.target_critics)
    targets = optax.incremental_update((actor, state.critics), targets, TAU)
    return State(actor, state.critics, *targets, moments, state.critic_moments)


def train(wide: Product, state: State, key: jax.Array, data: Rows, periods: int) -> State:
    """Each period is two updates, of which the first also trains the actor."""

    def period(state: State, drawn: tuple[jax.Array, jax.Array]) -> tuple[State, None]:
        indices, noise = drawn
        first, second = (Rows(*(column[chosen] for column in data)) for chosen in indices)
        state = train_actor(wide, train_critics(wide, state, first, noise[0]), first)
        return train_critics(wide, state, second, noise[1]), None

    for_rows, for_noise = jax.random.split(key)
    indices = jax.random.randint(for_rows, (periods, 2, BATCH), 0, len(data.rewards))
    noise = jax.random.normal(for_noise, (*indices.shape, data.actions.shape[1]))
    return jax.lax.scan(period, state, (indices, noise))[0]


def use(device: str) -> None:
    """Choose the device, before JAX first computes."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax.config.update("jax_platforms", device.partition(":")[0])


def normaliser(arrays: Arrays) -> Callable[[np.ndarray], np.ndarray]:
    mean, std = arrays["observations"].mean(0), arrays["observations"].std(0) + 1e-3
    return lambda observations: (observations - mean) / std


def to_rows(arrays: Arrays, normalise: Callable[[np.ndarray], np.ndarray]) -> Rows:
    columns = (normalise(arrays[k]) if "observations" in k else arrays[k] for k in Rows._fields)
    return Rows(*(jnp.asarray(column, jnp.float32) for column in columns))


def program(data: Rows, count: int, precision: str) -> tuple[Any, Any]:
    """Two functions: from a key to a new state, and from both and data to both, `count` later."""

    def advance(state: State, key: jax.Array, data: Rows) -> tuple[State, jax.Array]:
        now, later = jax.random.split(key)
        return train(PRODUCTS[precision], state, now, data, count // 2), later

    sizes = {"observations": data.observations.shape[1], "actions": data.actions.shape[1]}
    return partial(new_state, **sizes), advance


def updates(arrays: Arrays, count: int, seeds: int, precision: str) -> Callable[[], int]:
    """Work of `count` updates for each seed. Several go through `vmap`."""
    data = to_rows(arrays, normaliser(arrays))
    begin, advance = program(data, count, precision)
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


def fine_tuning(job: Job) -> FineTune:
    use(job.device)
    tasks = [dict(np.load(file)) for file in job.files]
    normalise = normaliser(tasks[0])
    datasets = [to_rows(arrays, normalise) for arrays in tasks]
    begin, advance = program(datasets[0], job.stretch, job.precision)
    begin, advance = jax.jit(begin), jax.jit(advance, donate_argnums=0)

    @jax.jit
    def actions(actor: Layers, inputs: np.ndarray) -> jax.Array:
        return jnp.tanh(forward(jnp.matmul, actor, inputs))

    def policy(state: State) -> Act:
        return lambda observations: np.asarray(actions(state.actor, normalise(observations)))

    def fine_tune(seed: int) -> Iterator[Act]:
        first, key = jax.random.split(jax.random.key(seed))
        yield policy(state := begin(first))
        for data in datasets:
            for _ in job.episodes:
                state, key = advance(state, key, data)
                yield policy(state)

    return fine_tune
