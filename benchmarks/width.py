"""The seconds of every feature, through the Python API and the command line, small and large.

    python benchmarks/width.py [--kinds learners,readers] [--only NAMES] [--via api] [--json FILE]
        [--against COMMIT]

Each job has a process and one thread. As many run at once as there are cores, as in a sweep. The
API's seconds leave out the imports. The JSON file keeps its figures for jobs that are not chosen.
With `--against`, that commit's own benchmark then times the jobs that are slowest at 9b53ec5, which
have to be twice as fast now. The exit status is 1 if one is not, or if a job fails or passes
`--limit`.
"""

import cProfile
import json
import logging
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from outcome import JsonFile, conclude, judged, launch
from trees import unpacked
from width_cases import KINDS, Case

import cl_orl
from cl_orl.envs.rollouts import usable_cores
from cl_orl.files import cache_folder

COMMANDS = {"run": ["run", "--dataset"], "load_dataset": ["data", "inspect"], "report": ["report"]}
WORST = [("selectors", ["siamese", "mbes"], "large"), ("families", ["cheetah_vel"], "long")]
LEAST_GAIN = 2.0
SERVER = multiprocessing.get_context("forkserver")


def call(case: Case, options: dict[str, object], cache: str, profile: Path | None) -> None:
    os.environ["CL_ORL_CACHE"] = cache
    logging.disable(logging.WARNING)
    with cProfile.Profile() if profile else nullcontext() as profiler:
        getattr(cl_orl, case.function)(case.path, **options)
    if profile:
        profiler.dump_stats(profile / f"{case.name} {case.size}")


def seconds(case: Case, via: str, limit: float, fresh: bool, profile: Path | None) -> float | None:
    """None if it fails or takes too long."""
    with tempfile.TemporaryDirectory() as folder:
        out = {} if case.function == "load_dataset" else {"out": Path(folder, "out")}
        options, cache = case.options | out, folder if fresh else str(cache_folder())
        began = time.perf_counter()
        if via == "api":
            process = SERVER.Process(target=call, args=(case, options, cache, profile))
            process.start()
            process.join(limit)
            process.kill()
            return time.perf_counter() - began if process.exitcode == 0 else None
        flags = [f"--set={key}={value}" for key, value in options.pop("set", {}).items()]
        flags += [f"--{key}={value}" for key, value in options.items()]
        command = [sys.executable, "-m", "cl_orl", *COMMANDS[case.function], case.path, *flags]
        environment = os.environ | {"CL_ORL_CACHE": cache}
        try:
            subprocess.run(command, capture_output=True, check=True, timeout=limit, env=environment)
        except subprocess.SubprocessError:
            return None
        return time.perf_counter() - began


def worst_at(commit: str) -> dict[str, dict[str, float]]:
    """That commit's seconds for the `WORST` jobs. It fits its models in a copy of the cache."""
    with unpacked(commit) as tree:
        shutil.copytree(cache_folder(), tree / "cache")
        environment = os.environ | {"PYTHONPATH": str(tree), "CL_ORL_CACHE": str(tree / "cache")}
        script = [sys.executable, "benchmarks/width.py", "--via=api", "--limit=900", "--json=found"]
        for kind, names, size in WORST:
            chosen = [f"--kinds={kind}", f"--only={','.join(names)}", f"--sizes={size}"]
            subprocess.run([*script, *chosen], cwd=tree, env=environment, check=True)
        return dict(json.loads((tree / "found").read_bytes()))


def main(
    kinds: str = ",".join(KINDS),
    only: str = "",
    sizes: str = "small,large,long",
    via: str = "api,cli",
    limit: float = 300.0,
    profile: Path | None = None,
    against: str | None = None,
    json_file: JsonFile = None,
) -> None:
    """`--profile DIR` leaves a cProfile file there for each job of the API."""
    os.environ["OMP_NUM_THREADS"] = "1"
    SERVER.set_forkserver_preload(["__main__", "cl_orl.runs.api", "cl_orl.runs.prepared"])
    (first := SERVER.Process()).start()
    first.join()
    found: dict[str, dict[str, float | None]] = {}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(usable_cores()) as pool:
        for kind in kinds.split(","):
            cases = [c for c in KINDS[kind](Path(folder)) if c.size in sizes.split(",")]
            jobs = {
                f"{kind}, {case.name}, {case.size}": {
                    way: pool.submit(seconds, case, way, limit, kind == "families", profile)
                    for way in via.split(",")
                }
                for case in cases
                if not only or case.name in only.split(",")
            }
            for name, ways in jobs.items():
                found[name] = {
                    way: (x := job.result()) and round(x, 2) for way, job in ways.items()
                }
                print(f"{name:45}", *(f"{k} {x}" for k, x in found[name].items()), flush=True)
    misses = [name for name, ways in found.items() if None in ways.values()]
    for name, before in worst_at(against).items() if against else ():
        if now := found.get(name, {}).get("api"):
            gain = judged(f"{name}, against {against}", {"ratio": before["api"] / now}, LEAST_GAIN)
            found[name][f"api at {against}"] = before["api"]
            misses += [name] * gain["missed"]
    conclude(found, json_file, misses, merge=True)


if __name__ == "__main__":
    launch(main)
