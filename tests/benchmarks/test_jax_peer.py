"""The JAX peer is only fair if it does the same work."""

from functools import partial

import numpy as np
import pytest

from cl_orl import Strategy
from cl_orl.training.updater import Updater
from tests.helpers import ACTIONS, make_learner, make_rows, make_task


def layers(network, member=0):
    tensors = [tensor.numpy().copy() for tensor in network.task_tensors(0, member)]
    return [(weight.T, bias) for weight, bias in zip(tensors[::2], tensors[1::2], strict=True)]


@pytest.fixture
def peer(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    pytest.importorskip("jax")
    return pytest.importorskip("jax_peer")


def test_it_makes_the_same_updates(peer, monkeypatch):
    jax = peer.jax
    learner = make_learner(alpha=peer.ALPHA)
    updater = Updater(learner, Strategy(), make_task(0, 20))
    state = peer.State.of(layers(learner.actor), [layers(learner.critic, i) for i in (0, 1)])
    train_critics, train_actor = (
        jax.jit(partial(step, peer.PRODUCTS["float32"]))
        for step in (peer.train_critics, peer.train_actor)
    )
    for step in range(20):
        batch = make_rows(32, seed=step)
        noise = 2 * make_rows(32, seed=-step).observations[:, :ACTIONS]
        monkeypatch.setattr(type(batch), "noise", lambda self, size, noise=noise: noise)
        updater.update(step, batch)
        rows = peer.Rows(*(column.numpy() for column in batch.columns.values()))
        state = train_critics(state, rows, noise.numpy())
        state = state if step % 2 else train_actor(state, rows)
    ours = [layers(learner.actor), layers(learner.critic, 1), layers(learner.target_critic)]
    theirs = [state.actor, state.critics[1], state.target_critics[0]]
    for own, other in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        np.testing.assert_allclose(own, other, atol=2e-6)


def test_bfloat16_only_rounds_a_product_and_its_gradients(peer):
    stream = np.random.default_rng(0)
    values, weight, gradient = (stream.normal(size=(8, 8)).astype(np.float32) for _ in range(3))
    product, backward = peer.jax.vjp(peer.PRODUCTS["bfloat16"], values, weight)
    exact = values @ weight, gradient @ weight.T, values.T @ gradient
    for rounded, right in zip((product, *backward(gradient)), exact, strict=True):
        assert rounded.dtype == np.float32
        assert 1e-4 < np.abs(rounded - right).max() < 0.05
