"""Every generative learner on a bandit with two modes, one of which pays more.

    python benchmarks/bandit.py [--plot docs/bandit.png] [--json FILE]

The exit status is 1 if a path loses a mode, or a Q-guided learner puts less than 80% of its
samples on the better one.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import typer
from torch import Tensor

from cl_orl import Batch, Task
from cl_orl.algos.dynamics.world import World
from cl_orl.config.learners import choose_learner
from cl_orl.nets.layout import Layout
from cl_orl.strategies.none import FineTune
from cl_orl.training.task_trainer import BLOCK, TaskTrainer

BETTER, WORSE = torch.tensor([0.5, 0.4]), torch.tensor([-0.5, -0.4])
SPREAD, RADIUS = 0.08, 0.35
"""Each mode's standard deviation, and how near a sample has to be to count for it."""

SMALL = {  # by how a key ends
    "hidden_units": "64,64",
    "denoiser.hidden_units": "64,64,64",
    "batch_size": 64,
    "actor_learning_rate": 1e-2,
    "critic_learning_rate": 3e-3,
}

Case = tuple[str, dict[str, Any]]
PATHS: dict[str, dict[str, Any]] = {
    "score": {"path": "vp", "prediction": "noise"},
    "flow": {"path": "gvp"},
    "icfm": {"path": "icfm"},
    "otcfm": {"path": "otcfm"},
    "bridge": {"path": "bridge"},
}
_ODE = {"discrete_time": False, "eta": 0, "clip_sample": False, "n_timesteps": 10, "beta_max": 20}
_ODE |= {"denoiser.activation": "swish"}  # So few steps of an ODE need a smooth network.
CLONING: dict[str, Case] = {
    "diffusion_bc": ("diffusion_bc", {}),
    "cosine": ("diffusion_bc", {"path": "cosine", "n_timesteps": 10}),
    "linear": ("diffusion_bc", _ODE | {"path": "linear"}),
    "vp velocity": ("diffusion_bc", _ODE | {"prediction": "velocity"}),
    **{name: ("diffusion_bc", _ODE | path) for name, path in PATHS.items()},
}
GUIDED: dict[str, Case] = {
    **{algo: (algo, {}) for algo in ("diffusion_ql", "diffusion_dice", "fql", "qvpo")},
    "qvpo behaviour": ("qvpo", {"actions": "behaviour"}),
    # Without the choice among candidates, which could hide a policy that learned nothing. Their
    # other settings make up for that.
    "diffusion_ql, one sample": ("diffusion_ql", {"n_candidates": 1, "q_weight": 1}),
    "diffusion_dice, one sample": (
        "diffusion_dice",
        {"n_candidates": 1, "guidance_scale": 1, "n_timesteps": 15, "alpha": 0.3},
    ),
    "qvpo, one sample": ("qvpo", {"n_candidates": 1, "weight_floor": 0.05}),
    **{
        f"gmpo {variant} {name}": ("gmpo", path | {"variant": variant})
        for variant in ("awr", "softmax_static", "softmax_sample")
        for name, path in PATHS.items()
    },
}


def bandit_data(rows: int = 2000) -> Batch:
    """Half of the actions are at each mode. The reward falls from 1 at one to -1 at the other."""
    stream = torch.Generator().manual_seed(0)
    states, better = torch.randn(rows, 1, generator=stream), torch.arange(rows) % 2 == 0
    actions = torch.where(better[:, None], BETTER, WORSE)
    actions = actions + SPREAD * torch.randn(rows, 2, generator=stream)
    rewards = 1 - 2 * (actions - BETTER).norm(dim=1) / (WORSE - BETTER).norm()
    return Batch(states, actions, rewards, states, torch.ones(rows), 0)


def samples(algo: str, settings: dict[str, Any], seed: int = 0, steps: int = 3000) -> Tensor:
    """The actions after training, at the `quick` preset except for `SMALL`."""
    chosen, data = choose_learner(algo), bandit_data()
    _, keys = chosen.configure({})
    given = chosen.preset("quick")
    given |= {key: value for end, value in SMALL.items() for key in keys if key.endswith(end)}
    config, _ = chosen.configure(given | {f"algo.{key}": value for key, value in settings.items()})
    learner = chosen.cls(config, Layout(1, 2, 1, seed=seed))
    task = Task(0, 1, data, torch.arange(len(data)), steps, budget=1, replay_batch=1)
    no_model: Any = None
    trainer = TaskTrainer(
        learner, FineTune(), task, World(torch.zeros(1), torch.ones(1), None, no_model)
    )
    for first in range(0, steps, BLOCK):
        trainer.train_block(first)
    return learner.act(data.observations[:1000], 0, torch.Generator().manual_seed(seed))


def shares(actions: Tensor) -> list[float]:
    """Of the samples on the better mode, and on the worse."""
    return [
        float(((actions - mode).norm(dim=1) < RADIUS).float().mean()) for mode in (BETTER, WORSE)
    ]


def draw(actions: dict[str, Tensor], path: Path) -> None:
    from matplotlib.figure import Figure

    columns, data = 7, bandit_data().actions[:1000]
    figure = Figure(figsize=(12, 9.6), layout="constrained")
    axes = figure.subplots(-(-len(actions) // columns), columns).ravel()
    for panel, (name, points) in zip(axes, actions.items(), strict=False):
        panel.scatter(*data.T, s=3, color="0.8", linewidths=0, label="data")
        panel.scatter(*points[:400].T, s=3, color="#1f5fbf", linewidths=0, label="policy")
        panel.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05), xticks=[], yticks=[], aspect=1)
        panel.set_title(name, fontsize=8)
        panel.set_xlabel("better {:.0%}, worse {:.0%}".format(*shares(points)), fontsize=8)
    for panel in axes[len(actions) :]:
        panel.set_axis_off()
    axes[-1].legend(
        *axes[0].get_legend_handles_labels(), loc="center", markerscale=4, frameon=False
    )
    figure.savefig(path, dpi=90)


def main(
    plot: Path | None = None,
    seed: int = 0,
    only: str = "",
    json_file: Path | None = typer.Option(None, "--json"),  # noqa: B008
) -> None:
    cases = {"bc": ("bc", {})} | CLONING | GUIDED
    actions, found = {}, {}
    for name in (name for name in cases if only in name):
        actions[name] = samples(*cases[name], seed)
        found[name] = [round(share, 3) for share in shares(actions[name])]
        print(f"{name:30} better {found[name][0]:4.0%}   worse {found[name][1]:4.0%}", flush=True)
    if plot:
        draw(actions, plot)
    if json_file:
        json_file.write_text(json.dumps({"seed": seed, "shares": found}) + "\n", encoding="utf-8")
    missed = [name for name in CLONING.keys() & found if min(found[name]) < 0.35]
    missed += [name for name in GUIDED.keys() & found if found[name][0] < 0.8]
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    typer.run(main)
