"""What each strategy adds to an update, and how long each selector takes on a million rows.

    python benchmarks/strategies.py [--parts updates,selectors] [--only NAMES] [--json FILE]

The exit status is 1 if a target is missed. Run it on an idle machine.
"""

import re
import statistics
import time
from dataclasses import replace
from typing import Any

import torch
from outcome import JsonFile, conclude, launch
from timing import Work, as_in_a_run, rate, start

from cl_orl.algos.dynamics.network import EnsembleConfig
from cl_orl.config.registry import SELECTORS
from cl_orl.config.strategies import choose_strategy
from cl_orl.strategies.selectors.base import selected_rows
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import SequenceTask, prepare
from cl_orl.training.devices import choose_device, default_threads

TARGETS = {
    **dict.fromkeys(("ewc", "si", "r_walk", "l2", "mas"), 1.15),
    **dict.fromkeys(("orl", "bc", "oer", "distill", "generative"), 1.4),
    "agem": 1.8,
    **dict.fromkeys(("gem", "packnet", "joint"), None),
}
EARLY, LATE, MOST_GROWTH, UPDATES = 2, 20, 1.2, 30
ROWS, BUDGET, MOST_SECONDS = 1_000_000, 1000, 60.0
# These only shorten the work between the tasks that lead up to the timed one.
BRIEF = {
    **dict.fromkeys(("ewc", "r_walk", "mas"), {"replay.samples": 4}),  # noqa: RUF024
    "generative": {"replay.width": 16},
}


def updates_at(place: int, replay: str, tasks: list[SequenceTask], device: torch.device) -> Work:
    """Updates on this task of a sequence that has one more than the latest place."""
    select = "random_transition" if replay == "oer" else None
    agent = start("td3_plus_bc", replay, tasks, device, BRIEF.get(replay, {}), select)
    for index in range(place - 1):
        trainer = agent.trainer(index, steps=2)
        trainer.train_block(0)
        trainer.end()
    trainer = agent.trainer(place - 1, steps=10**6)
    return lambda: trainer.train_block(0, UPDATES)


def update_costs(names: list[str], device: torch.device, rounds: int) -> dict[str, Any]:
    """Each round times `none`, and the strategy on the early and the late task, in turn."""
    entry = {"generate": "medium", "transitions": 5000}
    entries = [{"task": f"cheetah_dir:{number}", **entry} for number in (0, 1)]
    tasks = (prepare(make_plan({"tasks": entries})) * LATE)[: LATE + 1]
    plain, found = updates_at(EARLY, "none", tasks, device), {}
    for name in names:
        works = [plain, *(updates_at(place, name, tasks, device) for place in (EARLY, LATE))]
        rates = [[rate(work) for work in works] for _ in range(rounds + 1)][1:]
        cost = statistics.median(none / early for none, early, _ in rates)
        growth = statistics.median(early / late for _, early, late in rates)
        found[name] = {"cost": cost, "target": TARGETS[name], "growth": growth}
        print(
            f"{name}: {cost:.2f}x none (target {TARGETS[name]}); task {LATE} is {growth:.2f}x that"
        )
    return found


def selector_seconds(names: list[str], device: torch.device) -> dict[str, float]:
    """The policy has 2,000 updates. The model is fitted beforehand, on the first 50,000 rows."""
    small = start("td3_plus_bc", "none", prepare(make_plan("cheetah_dir_medium")), device)
    with as_in_a_run(1):  # As a sweep fits it, so that the cache serves both.
        model = small.tasks.world_of(0).fit(EnsembleConfig(max_epochs=20))
    entry = {"task": "cheetah_dir:0", "generate": "medium", "transitions": ROWS}
    agent = start("td3_plus_bc", "none", prepare(make_plan({"tasks": [entry]})), device)
    trainer, learner = agent.trainer(0), agent.learner
    trainer.train_block(0, 2000)
    weights = {name: tensor.clone() for name, tensor in model.tensors.items()}
    world = replace(agent.tasks.world_of(0), fit=lambda config: (model.load(weights), model)[1])
    task, found = replace(trainer.task, budget=BUDGET, world=world), {}
    for name in names:
        select, _, mode = name.partition(":")
        chosen = choose_strategy("orl", select)
        given = {"select.exploration": mode} if mode else {}
        strategy = chosen.make(chosen.settings(given, "quick", type(learner)), learner)
        began = time.perf_counter()
        assert len(selected_rows(strategy.selector, task, learner)) == BUDGET
        found[name] = time.perf_counter() - began
        print(f"{name}: {found[name]:.1f} s")
    return found


def main(
    parts: str = "updates,selectors",
    only: str = "",
    device: str = "cpu",
    threads: int = default_threads(),
    rounds: int = 21,
    json_file: JsonFile = None,
) -> None:
    def wanted(names: list[str]) -> list[str]:
        return [name for name in names if not only or name in only.split(",")]

    place, missed = choose_device(device), []
    found: dict[str, Any] = {"device": device, "threads": threads, "rounds": rounds}
    with as_in_a_run(threads):
        if "updates" in parts:
            found["updates"] = update_costs(wanted(list(TARGETS)), place, rounds)
            for name, row in found["updates"].items():
                grows = row["growth"] > MOST_GROWTH and name != "gem"
                missed += [name] * (grows or row["cost"] > (row["target"] or float("inf")))
        if "selectors" in parts:
            # `min_*` sorts the same scores as `max_*`, and `_end` costs less than `_mean`.
            names = [name for name in SELECTORS.built_in if not re.search("^min_|_end$", name)]
            names += [f"mbes:{mode}" for mode in ("none", "retrain_actor", "retrain_model")]
            found["selectors"] = selector_seconds(wanted(names), place)
            missed += [name for name, it in found["selectors"].items() if it > MOST_SECONDS]
    conclude(found, json_file, missed)


if __name__ == "__main__":
    launch(main)
