"""How soon cl-orl finishes the eight-strategy table, beside JAX and d3rlpy. It needs [benchmark].

    python benchmarks/table.py [--peers JAX] [--d3rlpy-runs 4] [--device cuda] [--json FILE]

The table is one `cl-orl sweep` on two cores. A peer makes as many runs, all plain fine-tuning with
the same updates and episodes, in the way that speed.py finds fastest: a process on each core makes
half of them without restarting. JAX multiplies in the precision that cl-orl's runs chose. Times
are of whole commands, from the start of the first process to the end of the last.

d3rlpy's runs take a quarter of an hour. `--d3rlpy-runs` makes only so many, and counts the time of
a process's last run again for each that it left out. The exit status is 1 if a target is missed.
Run it on an idle machine.
"""

import json
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from contestants import DATASET, arrays
from outcome import JsonFile, conclude, judged, launch, missed
from peer_runs import Job
from race import Cores, at_once, two_cores
from trees import as_options, like_for_like

import cl_orl

REPLAYS = "none,orl,bc,ewc,l2,mas,agem,independent"
TARGETS = {"JAX": 2.0, "d3rlpy": 8.0}
"""On a CPU."""


def peer_seconds(job: Job, made: int, cores: Cores, folder: Path) -> dict[str, Any]:
    """The seconds until all the job's runs would be finished, if the first `made` are timed."""
    shares = [job.seeds[place :: len(cores)] for place in range(len(cores))]
    files = [folder / f"{job.module}-{place}.json" for place in range(len(cores))]
    for file, share in zip(files, shares, strict=True):
        timed = [seed for seed in share if seed in job.seeds[:made]]
        file.write_text(json.dumps(asdict(replace(job, seeds=timed))))
    measured = at_once([(Path(__file__).with_name("peer_runs.py"), x) for x in files], cores)
    runs = [json.loads(file.read_bytes()) for file in files]
    seconds = max(map(scaled, measured, runs, map(len, shares)))
    found = {"seconds": seconds, "measured_seconds": measured, "precision": job.precision}
    return found | {"timed_runs": made, "scaled": made < len(job.seeds), "runs": runs}


def scaled(seconds: float, runs: list[dict[str, Any]], share: int) -> float:
    """A process's seconds for its whole share of the runs. Its start-up counts once."""
    return seconds + (share - len(runs)) * runs[-1]["seconds"]


def main(
    peers: str = ",".join(TARGETS),
    d3rlpy_runs: Annotated[int | None, typer.Option(min=2)] = None,
    jax_precision: str | None = None,
    replays: str = REPLAYS,
    seeds: str = "0,1",
    steps: int | None = None,
    device: str = "cpu",
    json_file: JsonFile = None,
) -> None:
    if unknown := set(peers.split(",")) - TARGETS.keys():
        raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(TARGETS)}")
    if jax_precision not in (None, "float32", "bfloat16"):
        raise typer.BadParameter("--jax-precision is float32 or bfloat16")
    device, (both, apart) = "cuda:0" if device == "cuda" else device, two_cores()
    found, rows = {}, {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = [str(folder / f"{index}.npz") for index in range(2)]
        for index, file in enumerate(files):  # This generates the data, if the cache lacks it.
            np.savez(file, **arrays(index))
        sweep = ["-m", "cl_orl", "sweep", "--dataset", DATASET, "--replay", replays]
        sweep += ["--seeds", seeds, "--device", device, "--out", folder]
        sweep += as_options(like_for_like("td3_plus_bc"))
        (ours,) = at_once([sweep + ["--steps", steps] * bool(steps)], both)
        runs = [cl_orl.load_run(path.parent) for path in folder.glob("*-seed*/result.json")]
        count, config, precision = len(runs), runs[0].config, runs[0].provenance["precision"]
        print(f"The table's {count} runs, in {precision}: {ours:.0f} s", flush=True)
        stretch = config["steps"] // config["eval_points"]
        episodes = [config["curve_episodes"]] * (config["eval_points"] - 1)
        episodes.append(config["eval_episodes"])
        for peer in peers.split(","):
            is_jax = peer == "JAX"
            own = (jax_precision or precision) if is_jax else "float32"
            module, made = f"{peer.lower()}_peer", count if is_jax else d3rlpy_runs or count
            job = Job(module, device, own, files, list(range(count)), stretch, episodes)
            cores = apart[:count] if device == "cpu" else both
            row = found[peer] = peer_seconds(job, min(made, count), cores, folder)
            how = f", scaled from {made} runs" * row["scaled"]
            rows[peer] = judged(
                f"{peer} in {own} ({row['seconds']:.0f} s{how}) / cl-orl",
                {"ratio": row["seconds"] / ours},
                least=TARGETS[peer] if device == "cpu" else None,
            )
    table = {"seconds": ours, "runs": count, "steps": config["steps"], "precision": precision}
    conclude({"device": device, "cl-orl": table, **found, "ratios": rows}, json_file, missed(rows))


if __name__ == "__main__":
    launch(main)
