"""What the `quick` presets of the generative learners share: small networks and high rates.

So few updates leave the critics inaccurate, so each learner is also less greedy than its paper.
"""

from typing import Any

QUICK: dict[str, Any] = {
    "algo.denoiser.hidden_units": (128, 128, 128),
    "algo.denoiser.activation": "swish",  # On a CPU, Mish takes as long as the layer before it.
    "algo.actor_learning_rate": 2e-3,
    "algo.cosine_decay": True,
    "algo.batch_size": 128,
    "algo.temperature": 0.5,
}
QUICK_CRITIC = QUICK | {
    "algo.critic_encoder_factory.hidden_units": (128, 128),
    "algo.critic_encoder_factory.activation": "relu",
    "algo.critic_encoder_factory.use_layer_norm": True,
    "algo.critic_learning_rate": 1e-3,
    "algo.tau": 0.03,  # At 0.005, values look only 30 steps ahead after 6,000 updates.
}
QUICK_IN_SAMPLE = QUICK_CRITIC | {"algo.value_encoder_factory.hidden_units": (128, 128)}
FINE_CLONING = {
    # The noisiest times decide the mean action, and a loss on the noise gives them little weight.
    "algo.prediction": "velocity",
    "algo.denoiser.hidden_units": (256, 256),
    "algo.denoiser.activation": "relu",
}
"""For the learners whose policy is little more than its denoiser's fit to the data."""
