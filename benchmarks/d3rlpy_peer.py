"""The main job's fine-tuning run, as one would write it with d3rlpy and Gymnasium alone.

    python benchmarks/d3rlpy_peer.py SEED DEVICE FORWARDS.npz BACKWARDS.npz

It has cl-orl's networks, batch and updates, and plays as many episodes.
"""

import sys
from typing import Any

import d3rlpy
import gymnasium
import numpy as np

UPDATES, EVALUATIONS, EPISODES, EPISODES_MIDWAY, HORIZON = 6000, 4, 50, 10, 200
COLUMNS = ("observations", "actions", "rewards", "terminals", "timeouts")
SILENT = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}


def cheetah(direction: float) -> gymnasium.Env[Any, Any]:
    weights = {"forward_reward_weight": direction, "ctrl_cost_weight": 0.05}
    env = gymnasium.make("HalfCheetah-v4", max_episode_steps=HORIZON, **weights)
    torso, space = env.unwrapped.data.body("torso"), gymnasium.spaces.Box(-np.inf, np.inf, (20,))
    return gymnasium.wrappers.TransformObservation(env, lambda o: np.append(o, torso.xpos), space)


def main(seed: str, device: str, *files: str) -> None:
    d3rlpy.seed(int(seed))
    datasets = [d3rlpy.dataset.MDPDataset(**np.load(file)) for file in files]
    scaler = d3rlpy.preprocessing.StandardObservationScaler()
    scaler.fit_with_transition_picker(datasets[0].episodes, datasets[0].transition_picker)
    algo = d3rlpy.algos.TD3PlusBCConfig(alpha=1.0, observation_scaler=scaler).create(device)
    algo.build_with_dataset(datasets[0])
    envs = [cheetah(1.0), cheetah(-1.0)]

    def evaluate(episodes: int) -> None:
        print([d3rlpy.metrics.EnvironmentEvaluator(env, episodes)(algo, None) for env in envs])

    evaluate(EPISODES)
    for dataset in datasets:
        for epoch, _ in algo.fitter(dataset, UPDATES, UPDATES // EVALUATIONS, **SILENT):
            evaluate(EPISODES if epoch == EVALUATIONS else EPISODES_MIDWAY)


if __name__ == "__main__":
    main(*sys.argv[1:])
