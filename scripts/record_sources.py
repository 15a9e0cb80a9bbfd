"""Record cl-orl's source as it stands, once its numbers have been checked.

    python scripts/record_sources.py [--against COMMIT]

It makes a tiny run of every learner, strategy and selector, with this source and with that of the
commit which last recorded it. A run whose policies differ must have another revision: see
cl_orl/code/revisions.py. Only then is cl_orl/code/sources.json written.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
TASKS = [{"task": f"cheetah_dir:{n}", "generate": "medium", "transitions": 400} for n in (0, 1, 0)]
SHORT = {"eval_episodes": 1, "curve_episodes": 1, "eval_points": 1, "logs": "none"}
SMALL_MODEL = {"select.model_width": 16, "select.model_epochs": 2}


def cases() -> Iterator[dict[str, Any]]:
    """The options of each run."""
    from cl_orl.config.registry import LEARNERS, SELECTORS, STRATEGIES

    for algo in [*LEARNERS.built_in, "d3rlpy:ReBRAC"]:
        yield from ({"algo": algo, "replay": replay} for replay in ("orl", "bc", "ewc"))
    yield {"algo": "td3_plus_bc", "replay": "lora+router", "set": {"heads": "single"}}
    for replay in [*(name for name in STRATEGIES.built_in if name != "router"), "orl+ewc"]:
        yield {"algo": "diffusion_bc", "replay": replay}
        if replay not in ("orl", "bc", "ewc"):
            yield {"algo": "td3_plus_bc", "replay": replay}
    yield from ({"algo": "td3_plus_bc", "replay": "orl", "select": x} for x in SELECTORS.built_in)
    yield {"algo": "mopo", "replay": "bc", "set": {"replay_model": True}}
    for settings in ({"heads": "one_hot"}, {"replay_critic": False, "n_begin_steps": 3}):
        yield {"algo": "td3_plus_bc", "replay": "bc", "set": settings}
    wide = {"algo.critic_encoder_factory.hidden_units": [128, 128], "precision": "bfloat16"}
    yield {"algo": "td3_plus_bc", "replay": "orl", "set": wide}


def shrunk(case: dict[str, Any]) -> dict[str, Any]:
    """The case, with the settings that make it tiny."""
    from cl_orl.testing.small import small_settings

    names = f"{case['replay']} {case.get('select')}"
    modelled = any(word in names for word in ("oer", "mbes", "_model", " generate"))
    settings = small_settings(case["algo"]) | SHORT | (SMALL_MODEL if modelled else {})
    return case | {"set": settings | case.get("set", {})}


def measure(folder: Path) -> None:
    """Make the runs of folder/cases.json, with whichever cl-orl this process imports."""
    import cl_orl

    found = []
    for number, case in enumerate(json.loads((folder / "cases.json").read_text())):
        options = case | {"out": folder / str(number)}
        try:
            run = cl_orl.run(
                {"tasks": TASKS}, steps=12, memory=20, device="cpu", progress=False, **options
            )
        except cl_orl.UsageError as refusal:  # It may be newer than this version.
            found.append({"refused": str(refusal)})
            continue
        revision = run.provenance.get("code", {}).get("revision", 0)
        found.append({"revision": revision, "numbers": [run.policies, run.returns]})
    (folder / "found.json").write_text(json.dumps(found))


def start(source: Path, folder: Path) -> "subprocess.Popen[bytes]":
    folder.mkdir()
    (folder / "cases.json").write_text(json.dumps(list(map(shrunk, cases()))))
    own = {"PYTHONPATH": str(source), "CL_ORL_CACHE": str(folder / "cache"), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, __file__, "--measure", str(folder)]
    return subprocess.Popen(command, env=os.environ | own, stderr=subprocess.DEVNULL)


def unexplained(commit: str) -> list[str]:
    """The runs that have stopped working, or whose numbers have changed without a revision."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        git("archive", "--output", str(scratch / "old.tar"), commit)
        shutil.unpack_archive(scratch / "old.tar", scratch / "source")
        processes = [start(scratch / "source", scratch / "old"), start(ROOT, scratch / "new")]
        if [process.wait() for process in processes] != [0, 0]:
            sys.exit("The runs have crashed. Run the tests to see why.")
        old, new = (json.loads((scratch / x / "found.json").read_text()) for x in ("old", "new"))
    compared = [each for each in zip(cases(), old, new, strict=True) if "numbers" in each[1]]
    same = sum(before["numbers"] == after.get("numbers") for _, before, after in compared)
    print(f"{same} of {len(compared)} runs have the policies and returns of {commit[:7]}.")
    return [
        f"{case} {after.get('refused', '')}"
        for case, before, after in compared
        if before["numbers"] != after.get("numbers")
        and before["revision"] == after.get("revision", before["revision"])
    ]


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return measure(arguments.measure)

    import cl_orl.core  # noqa: F401  (before d3rlpy, to keep it quiet)
    from cl_orl.code.built_in import SOURCES
    from cl_orl.runs.run_code import built_in_hashes

    commit = arguments.against or git("log", "-1", "--format=%H", "--", str(SOURCES))
    if changed := unexplained(commit):
        advice = "These runs have other numbers. Undo that, or add to cl_orl/code/revisions.py:"
        sys.exit("\n  ".join([advice, *changed]))
    SOURCES.write_text(json.dumps(built_in_hashes(), indent=1) + "\n")
    return None


if __name__ == "__main__":
    main()
