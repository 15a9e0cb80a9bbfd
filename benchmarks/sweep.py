"""A sweep of eight strategies, beside the same runs made one after another.

    python benchmarks/sweep.py [--seed N] [--json FILE]

Both go through the command line with its defaults, so a single run uses every core. The exit
status is 1 if the target is missed. Run it on an idle machine.
"""

import tempfile

from outcome import JsonFile, command_seconds, conclude, launch

REPLAYS = ["none", "orl", "bc", "ewc", "l2", "mas", "agem", "independent"]
DATASET, MOST_SHARE = "cheetah_dir_medium", 0.6


def seconds(*arguments: object) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return command_seconds("-m", "cl_orl", *arguments, "--dataset", DATASET, "--out", folder)


def main(seed: int = 0, json_file: JsonFile = None) -> None:
    seconds("sweep", "--dry-run")  # This generates the data, if the cache lacks it.
    # The sweep is in the middle, so that a machine that slows down favours neither.
    singles = {name: seconds("run", "--replay", name, "--seed", seed) for name in REPLAYS[::2]}
    sweep = seconds("sweep", "--replay", ",".join(REPLAYS), "--seeds", seed)
    singles |= {name: seconds("run", "--replay", name, "--seed", seed) for name in REPLAYS[1::2]}
    share = sweep / sum(singles.values())
    print(f"Sweep {sweep:.0f} s, single runs {sum(singles.values()):.0f} s: {share:.0%}")
    figures = {"sweep_seconds": sweep, "single_seconds": singles, "share": share}
    conclude(figures, json_file, [f"the target of {MOST_SHARE:.0%}"] * (share > MOST_SHARE))


if __name__ == "__main__":
    launch(main)
