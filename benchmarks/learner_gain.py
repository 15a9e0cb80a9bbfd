"""Each learner's updates a second, against another commit's; and what a LayerNorm critic costs.

    python benchmarks/learner_gain.py [--against COMMIT] [--learners bc,iql] [--json FILE]

The two versions take turns at the first task of cheetah_dir_medium, with the same settings. Each
phase of a learner is timed apart: on one thread, as in a sweep, and then on two cores with the
threads of a lone run. A rate is over all rounds together, so that it includes occasional work such
as model rollouts. Fitting a dynamics model is no update, and is not timed.

The targets are for an AMD processor, and the exit status is 1 if one is missed. It takes about five
minutes. Run it on an idle machine.
"""

import os
import sys
from collections.abc import Mapping
from contextlib import closing
from functools import lru_cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any

from outcome import JsonFile, conclude, judged, launch, missed
from race import Team, Work, take_turns, two_cores
from trees import BASELINE, CHECKOUT, unpacked

LEAST_GAIN, MOST_LAYER_NORM_COST = 1.6, 1.25
WITHOUT_TARGET = "d3rlpy:ReBRAC"
BRIEF_FIT = {algo: {"algo.dynamics.max_epochs": 1} for algo in ("combo", "mopo")}
LAYER_NORM = {"algo.critic_encoder_factory.use_layer_norm": True}


def use(tree: Path, threads: int | None) -> None:
    """Make this process one of that tree, whose own timing.py knows the names of its modules.

    So this file must import neither that nor cl-orl at its top.
    """
    sys.path[:0] = [str(tree), str(tree / "benchmarks")]
    if tree != CHECKOUT:  # Its fitted models must not replace ours.
        os.environ["CL_ORL_CACHE"] = str(tree / "cache")
    import timing
    import torch

    import cl_orl

    assert Path(cl_orl.__file__).is_relative_to(tree), f"{cl_orl.__file__} is not in {tree}"
    timing.quieten()
    if hasattr(timing, "stay_as_in_a_run"):
        timing.stay_as_in_a_run(threads)
    else:  # At the baseline a run sets only this, by default to the number of cores.
        torch.set_num_threads(threads or len(os.sched_getaffinity(0)))


@lru_cache(1)
def _trainer(algo: str, layer_norm: bool) -> Any:
    import timing
    import torch

    from cl_orl.tasks.plan import make_plan
    from cl_orl.tasks.sequence import prepare

    settings = LAYER_NORM if layer_norm else BRIEF_FIT.get(algo, {})
    sequence = prepare(make_plan("cheetah_dir_medium"))
    agent = timing.start(algo, "none", sequence, torch.device("cpu"), settings)
    return (agent.trainer if hasattr(agent, "trainer") else agent.stage)(0)


def phases(algo: str, layer_norm: bool = False) -> dict[str, range]:
    """The updates of each phase. A learner with only one has it under no name."""
    trainer = _trainer(algo, layer_norm)
    spans = {k: span for k, span in trainer.learner.phases(trainer.task.steps).items() if span}
    return spans if len(spans) > 1 else {"": range(trainer.task.steps)}


def updates(algo: str, phase: str = "", layer_norm: bool = False) -> Work:
    """Work that goes through the blocks of a phase, again and again."""
    from timing import BLOCK

    trainer, span = _trainer(algo, layer_norm), phases(algo, layer_norm)[phase]
    starts = cycle(range(span.start, span.stop - BLOCK + 1, BLOCK))

    def work() -> int:
        first = next(starts)
        return trainer.train_block(first) - first

    work()  # It captures the step.
    return work


def duel(teams: Mapping[str, Team], rounds: int, seconds: float) -> dict[str, Any]:
    """Two rates, and the first over the second, with that ratio's range over the rounds."""
    timed = {k: [each for (each,) in own] for k, own in take_turns(teams, rounds, seconds).items()}
    rates = {k: sum(n for n, _ in own) / sum(taken for _, taken in own) for k, own in timed.items()}
    ratios = [(n / s) / (m / t) for (n, s), (m, t) in zip(*timed.values(), strict=True)]
    first, second = rates.values()
    return {"rates": rates, "ratio": first / second, "range": (min(ratios), max(ratios))}


def main(
    against: str = BASELINE,
    learners: str = "",
    rounds: int = 5,
    seconds: float = 0.4,
    json_file: JsonFile = None,
) -> None:
    from cl_orl.config.registry import LEARNERS

    algos = learners.split(",") if learners else [*LEARNERS.built_in, WITHOUT_TARGET]
    both, apart = two_cores()
    ways, rows = {"one thread": (apart[:1], 1), "default threads": (both, None)}, {}

    def compare(name: str, teams: Mapping[str, Team], **target: float | None) -> None:
        row = duel(teams, rounds, seconds)
        shown = ", ".join(f"{who} {rate:,.0f}/s" for who, rate in row["rates"].items())
        rows[name] = judged(f"{name} ({shown})", row, **target)

    with unpacked(against) as other:
        for way, (cores, threads) in ways.items():
            with closing(Team(cores)) as ours, closing(Team(cores)) as theirs:
                ours.call(use, CHECKOUT, threads)
                theirs.call(use, other, threads)
                teams = {"now": ours, against: theirs}
                for algo in algos:
                    least = LEAST_GAIN if algo in LEARNERS.built_in else None
                    for phase in ours.call(phases, algo)[0]:
                        for name, team in teams.items():
                            team.begin(name, partial(updates, algo, phase))
                        compare(f"{way}, {algo} {phase}".strip(), teams, least=least)
                teams = {"plain": ours, "LayerNorm": ours}
                ours.begin("plain", partial(updates, "td3_plus_bc"))
                ours.begin("LayerNorm", partial(updates, "td3_plus_bc", layer_norm=True))
                compare(f"{way}, cost of a LayerNorm critic", teams, most=MOST_LAYER_NORM_COST)
    conclude({"against": against, "rounds": rounds, "ratios": rows}, json_file, missed(rows))


if __name__ == "__main__":
    launch(main)
