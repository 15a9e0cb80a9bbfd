"""cl-orl's TD3+BC updates a second, beside d3rlpy's and JAX's. It needs Linux and [benchmark].

    python benchmarks/speed.py [--device cuda] [--json FILE]

It takes about four minutes, and the exit status is 1 if a target is missed. Run it on an idle
machine. table.py times whole jobs.
"""

import os
from dataclasses import asdict
from functools import partial

import contestants as each
from outcome import JsonFile, conclude, judged, launch, missed
from race import Contestant, race, two_cores

Ratio = tuple[str, list[str], float | None]
"""A contestant, those of which the fastest is its peer, and the least ratio that is wanted."""


def on_cpu() -> tuple[dict[str, Contestant], list[Ratio]]:
    """Each is one run on two cores, and as `2 x`, two runs on a core each."""
    both, apart = two_cores()
    kinds = {
        "cl-orl": each.ours,
        "cl-orl, float32": partial(each.ours, precision="float32"),
        "d3rlpy": each.stock_d3rlpy,
        "JAX": each.jax,
        "JAX, bfloat16": partial(each.jax, precision="bfloat16"),
    }
    field = {name: Contestant(partial(kind, "cpu", None), both) for name, kind in kinds.items()}
    field |= {f"2 x {k}": Contestant(partial(kind, "cpu", 1), apart) for k, kind in kinds.items()}
    return field, [
        ("cl-orl", ["d3rlpy"], 3.0),
        ("cl-orl", ["JAX"], None),
        ("cl-orl, float32", ["JAX"], None),
        ("2 x cl-orl", ["JAX"], 1.0),
        ("2 x cl-orl", ["2 x d3rlpy"], None),
        ("2 x cl-orl", ["2 x JAX"], 1.5),
        ("2 x cl-orl", ["2 x JAX, bfloat16"], None),
        ("2 x cl-orl, float32", ["2 x JAX"], 1.0),
    ]


def on_gpu(device: str) -> tuple[dict[str, Contestant], list[Ratio]]:
    kinds = {
        "cl-orl": each.ours,
        "cl-orl, 8 seeds": partial(each.ours_in_turns, seeds=8),
        "8 seeds in one step": partial(each.ours_batched, seeds=8),
        "d3rlpy": each.stock_d3rlpy,
        "d3rlpy, compile_graph": partial(each.stock_d3rlpy, compile_graph=True),
        "JAX": each.jax,
        "JAX, vmap over 8": partial(each.jax, seeds=8),
    }
    d3rlpy = ["d3rlpy", "d3rlpy, compile_graph"]
    ratios: list[Ratio] = [
        ("cl-orl", d3rlpy, 10.0),
        ("cl-orl, 8 seeds", d3rlpy, 30.0),
        ("cl-orl, 8 seeds", ["JAX"], 2.0),
        ("cl-orl, 8 seeds", ["JAX, vmap over 8"], None),
        ("cl-orl, 8 seeds", ["8 seeds in one step"], None),
    ]
    for algo in ("combo", "diffusion_ql"):
        kinds[algo] = partial(each.ours, algo=algo)
        kinds[f"{algo}, eager"] = partial(each.ours, algo=algo, recorded=False)
        ratios.append((algo, [f"{algo}, eager"], 4.0))
    cores = (frozenset(os.sched_getaffinity(0)),)
    return {k: Contestant(partial(kind, device, 1), cores) for k, kind in kinds.items()}, ratios


def main(
    device: str = "cpu", rounds: int = 9, seconds: float = 1.5, json_file: JsonFile = None
) -> None:
    device = "cuda:0" if device == "cuda" else device
    field, wanted = on_cpu() if device == "cpu" else on_gpu(device)
    timings, ratios = race(field, rounds, seconds), {}
    print(f"{'':26}{'updates/s':>10}{'start-up, s':>13}{'warm-up, s':>12}")
    for name, timing in timings.items():
        print(f"{name:26}{timing.rate:10,.0f}{timing.start_up:13.1f}{timing.warm_up:12.1f}")
    for name, peers, target in wanted:
        peer = max(peers, key=lambda peer: timings[peer].rate)
        row = timings[name].against(timings[peer])
        ratios[f"{name} / {peer}"] = judged(f"{name} / {peer}", row, least=target)
    figures = {name: asdict(timing) for name, timing in timings.items()}
    conclude({"device": device, "timings": figures, "ratios": ratios}, json_file, missed(ratios))


if __name__ == "__main__":
    launch(main)
