"""cl-orl beside stock d3rlpy and a JAX TD3+BC, on the same work. It needs Linux and [benchmark].

    python benchmarks/speed.py [--parts updates,table] [--device cuda] [--json FILE]

`updates` takes five minutes, and `table` 45 on two cores. The exit status is 1 if a target is
missed. Run it on an idle machine.
"""

import os
import statistics
import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import contestants as each
import typer
from outcome import JsonFile, command_seconds, conclude
from race import Contestant, race

REPLAYS, SEEDS = "none,orl,bc,ewc,l2,mas,agem,independent", (0, 1)
TABLE_TARGETS = {"cpu": 5.0, "cuda": None}
Ratio = tuple[str, list[str], float | None]
"""A contestant, those of which the fastest is its peer, and the least ratio that is wanted."""


def on_cpu() -> tuple[dict[str, Contestant], list[Ratio]]:
    two = sorted(os.sched_getaffinity(0))[:2]
    both, apart = (frozenset(two),), tuple(frozenset([core]) for core in two)
    kinds = {
        "cl-orl": each.ours,
        "cl-orl, float32": partial(each.ours, precision="float32"),
        "d3rlpy": each.stock_d3rlpy,
        "JAX": each.jax,
        "products": each.products,
        "products, float32": partial(each.products, precision="float32"),
    }
    field = {name: Contestant(partial(kind, "cpu", 2), both) for name, kind in kinds.items()}
    field |= {f"2 x {k}": Contestant(partial(kind, "cpu", 1), apart) for k, kind in kinds.items()}
    ratios: list[Ratio] = []
    for name, products in (("cl-orl", "products"), ("cl-orl, float32", "products, float32")):
        is_default = name == "cl-orl"
        ratios += [
            (name, ["d3rlpy"], 3.0 if is_default else None),
            (name, ["JAX"], None),
            (name, [products], None),
            (f"2 x {name}", ["JAX"], 1.0 if is_default else None),
            *((f"2 x {name}", [f"2 x {peer}"], None) for peer in ("JAX", "d3rlpy", products)),
        ]
    return field, ratios


def on_gpu(device: str) -> tuple[dict[str, Contestant], list[Ratio]]:
    kinds = {
        "cl-orl": each.ours,
        "cl-orl, 8 seeds": partial(each.ours_in_turns, seeds=8),
        "d3rlpy": each.stock_d3rlpy,
        "d3rlpy, compile_graph": partial(each.stock_d3rlpy, compile_graph=True),
        "JAX": each.jax,
        "JAX, vmap over 8": partial(each.jax, seeds=8),
        "products": each.products,
    }
    d3rlpy = ["d3rlpy", "d3rlpy, compile_graph"]
    ratios: list[Ratio] = [
        ("cl-orl", d3rlpy, 10.0),
        ("cl-orl", ["products"], None),
        ("cl-orl, 8 seeds", d3rlpy, 30.0),
        ("cl-orl, 8 seeds", ["JAX"], 2.0),
        ("cl-orl, 8 seeds", ["JAX, vmap over 8"], None),
    ]
    for algo in ("combo", "diffusion_ql"):
        kinds[algo] = partial(each.ours, algo=algo)
        kinds[f"{algo}, eager"] = partial(each.ours, algo=algo, recorded=False)
        ratios.append((algo, [f"{algo}, eager"], 4.0))
    cores = (frozenset(os.sched_getaffinity(0)),)
    return {k: Contestant(partial(kind, device, 1), cores) for k, kind in kinds.items()}, ratios


def updates(device: str, rounds: int) -> dict[str, Any]:
    field, wanted = on_cpu() if device == "cpu" else on_gpu(device)
    timings, ratios = race(field, rounds), {}
    print(f"{'':26}{'updates/s':>10}{'start-up, s':>13}{'warm-up, s':>12}")
    for name, timing in timings.items():
        print(f"{name:26}{timing.rate:10,.0f}{timing.start_up:13.1f}{timing.warm_up:12.1f}")
    for name, peers, target in wanted:
        peer = max(peers, key=lambda peer: timings[peer].rate)
        found = timings[name].ratios(timings[peer])
        ratios[f"{name} / {peer}"] = row = {"ratio": statistics.median(found), "target": target}
        aim = f", target {target}" if target else ""
        print(f"{name} / {peer}: {row['ratio']:.2f} ({min(found):.2f}-{max(found):.2f}){aim}")
    return {"timings": {name: asdict(timing) for name, timing in timings.items()}, "ratios": ratios}


def table(device: str) -> dict[str, Any]:
    """Whole jobs, from the start of each process. The sweep comes after half of d3rlpy's runs."""
    count, peer = len(REPLAYS.split(",")) * len(SEEDS), Path(__file__).with_name("d3rlpy_peer.py")
    with tempfile.TemporaryDirectory() as folder:
        files = each.write_arrays(Path(folder))
        theirs = [command_seconds(peer, seed, device, *files) for seed in range(count // 2)]
        grid = (
            "--dataset",
            each.DATASET,
            "--replay",
            REPLAYS,
            "--seeds",
            ",".join(map(str, SEEDS)),
        )
        ours = command_seconds("-m", "cl_orl", "sweep", *grid, "--device", device, "--out", folder)
        theirs += [command_seconds(peer, seed, device, *files) for seed in range(count // 2, count)]
    row = {"ratio": sum(theirs) / ours, "target": TABLE_TARGETS[device.partition(":")[0]]}
    print(
        f"The table: {ours:.0f} s. {count} d3rlpy runs: {sum(theirs):.0f} s. {row['ratio']:.2f}x."
    )
    return {"cl_orl_seconds": ours, "d3rlpy_seconds": theirs, "ratios": {"table": row}}


def main(
    parts: str = "updates,table", device: str = "cpu", rounds: int = 9, json_file: JsonFile = None
) -> None:
    device = "cuda:0" if device == "cuda" else device
    works = {"updates": partial(updates, device, rounds), "table": partial(table, device)}
    found = {part: works[part]() for part in parts.split(",")}
    ratios = {name: row for part in found.values() for name, row in part["ratios"].items()}
    missed = [name for name, row in ratios.items() if row["ratio"] < (row["target"] or 0)]
    conclude({"device": device, **found}, json_file, missed)


if __name__ == "__main__":
    typer.run(main)
