"""The main job as a new user meets it: a fresh install, outside the checkout, an empty cache.

    python benchmarks/main_job.py wheel
    python benchmarks/main_job.py git [--first torch==2.13.0]

`git` installs what is committed. `--first` installs a package beforehand, such as a CPU
build of PyTorch. The exit status is 1 if a target is missed. Linux only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST_SECONDS, MOST_BYTES = 180, 1.5e9


def install(source: str, first: list[str], folder: Path) -> Path:
    venv.create(folder / "venv", with_pip=True)
    pip = [folder / "venv" / "bin" / "pip", "--quiet"]
    for package in first:
        subprocess.run([*pip, "install", package], check=True)
    target: str | Path = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
        (target,) = folder.glob("*.whl")
    subprocess.run([*pip, "install", target], check=True)
    return folder / "venv" / "bin" / "cl-orl"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=["wheel", "git"])
    parser.add_argument("--first", action="append", default=[])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        program = install(arguments.source, arguments.first, Path(folder))
        environment = os.environ | {"CL_ORL_CACHE": f"{folder}/cache", "PYTHONPATH": ""}
        command = [program, "run", "--dataset", "cheetah_dir_medium", "--replay", "orl"]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, env=environment).pid, 0)
        seconds, peak = time.perf_counter() - start, usage.ru_maxrss * 1024
    print(
        f"{seconds:.0f} s (target {MOST_SECONDS}), {peak / 1e9:.2f} GB (target {MOST_BYTES / 1e9})"
    )
    sys.exit(status != 0 or seconds > MOST_SECONDS or peak > MOST_BYTES)


if __name__ == "__main__":
    main()
