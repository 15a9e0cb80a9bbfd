"""Whether the learners and strategies of the reference results score as they should.

    python benchmarks/scores.py

It makes any runs that are missing. The exit status is 1 if a target is missed.
"""

from collections.abc import Iterator

from outcome import conclude
from reference import folders

import cl_orl

RETAINING, MOST_FORGETTING = ["orl", "bc", "oer", "distill", "packnet", "generative"], 5.0


def runs(study: str) -> list[cl_orl.Run]:
    return list(map(cl_orl.load_run, folders(study)))


def share_of_data(run: cl_orl.Run) -> float:
    """The lowest final return, against its data's."""
    pairs = zip(run.returns[-1], run.provenance["datasets"], strict=True)
    return min(final / dataset["mean_return"] for final, dataset in pairs)


def strategies() -> Iterator[str]:
    forgetting = cl_orl.report(*folders("strategies")).set_index("replay").forgetting
    yield from (f"{name} forgets" for name in RETAINING if forgetting[name] > MOST_FORGETTING)
    for run in (run for run in runs("strategies") if run.config["replay"] == "orl"):
        if share_of_data(run) < 0.95 or run.metrics["forgetting"] > MOST_FORGETTING:
            yield f"orl on seed {run.config['seed']}"


def learners() -> Iterator[str]:
    found = {(run.config["algo"], run.config["replay"]): run for run in runs("learners")}
    with_orl, without = (found.pop(("d3rlpy:ReBRAC", replay)) for replay in ("orl", "none"))
    if with_orl.metrics["forgetting"] >= without.metrics["forgetting"]:
        yield "ReBRAC forgets no less with orl"
    for (algo, _), run in found.items():
        if share_of_data(run) < 0.9:
            yield f"{algo} ends below 90% of the data's return"
        if run.cost["total_seconds"] > 15 * 60:
            yield f"{algo} takes more than 15 minutes"
    errors = found["combo", "orl"].dynamics
    pairs = zip(errors.holdout_error[-1], errors.no_change_error, strict=True)
    if any(error > baseline / 10 for error, baseline in pairs):
        yield "a model's error is above a tenth of that of predicting no change"
    best = cl_orl.report(*folders("random_data")).nlargest(1, "performance").iloc[0]
    if best.algo != "mopo" or best["algo.real_ratio"] == 1:
        yield "mopo's imagined rows do not help on random data"
    for run in runs("other_sequences"):
        is_maze = (run.config["dataset"], run.config["replay"]) == ("ant_umaze_expert", "orl")
        if is_maze and max(run.returns[-1]) < 0.4:
            yield "iql reaches no goal in 40% of its episodes"


if __name__ == "__main__":
    conclude(None, None, [*strategies(), *learners()])
