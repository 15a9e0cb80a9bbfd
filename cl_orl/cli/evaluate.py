"""`cl-orl evaluate`"""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from cl_orl.cli.options import After, Algo, Folder, Force, Replay, option, stage
from cl_orl.errors import UsageError


def evaluate(
    folder: Folder,
    task: Annotated[
        int | None, option("I", "The task's place in the sequence, from 0. [default: all]")
    ] = None,
    after: After = None,
    episodes: Annotated[int | None, option("N", "For each task. [default: the run's]")] = None,
    seed: Annotated[int | None, option("N", "Seeds starts and noise. [default: the run's]")] = None,
    video: Annotated[Path | None, option("FILE", "Film the first episode: .mp4 or .gif.")] = None,
    force: Force = False,
    fqe: Annotated[
        bool, typer.Option("--fqe", help="Estimate values from the data, in place of playing.")
    ] = False,
    matrix: Annotated[
        bool, typer.Option("--matrix", help="With --fqe: after every task, with the metrics.")
    ] = False,
    fqe_steps: Annotated[int | None, option("N", "FQE's updates. [default: 20000]")] = None,
    gamma: Annotated[float | None, option("X", "FQE's discount. [default: the run's]")] = None,
    dataset: Annotated[
        str | None, option("NAME|FILE", "The run's sequence, where its folder cannot say enough.")
    ] = None,
    data_dir: Annotated[Path | None, option("DIR", "Where the run's data files are now.")] = None,
    algo: Algo = None,
    replay: Replay = None,
    device: Annotated[str, option("NAME", "auto, cpu, cuda or cuda:N.")] = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Play a finished run's policies again, film one, or estimate their values.

    With the run's own episodes and seed, the returns are those of its result.json.
    """
    if fqe and (episodes is not None or video):
        raise UsageError("--fqe plays no episodes. Leave out --episodes and --video, or --fqe.")
    if matrix and (task is not None or after is not None):
        raise UsageError("--matrix covers every task and stage. Leave out --task and --after.")
    if not fqe and (matrix or fqe_steps is not None or gamma is not None):
        raise UsageError(
            "--matrix, --fqe-steps and --gamma are FQE's settings. Add --fqe, or leave them out."
        )

    from cl_orl.runs.load import load_run
    from cl_orl.runs.progress import Display

    run = load_run(folder, algo, replay=replay, dataset=dataset, data_dir=data_dir)
    if video and task is None and len(run.tasks) > 1:
        raise UsageError(f"A video shows one task. Add --task, from 0 to {len(run.tasks) - 1}.")
    shared: dict[str, Any] = {"after": stage(after), "seed": seed, "device": device.lower()}
    with Display(visible=True).notices():
        if video:
            shown = run.video(video, task or 0, episodes=episodes, force=force, **shared)
            print(f"The first episode, whose return is {shown:.2f}: {video}", file=sys.stderr)
        found: Any
        if matrix:
            found = run.estimate_matrix(
                steps=fqe_steps, gamma=gamma, seed=seed, device=device.lower()
            )
        elif fqe:
            found = run.estimate(task, steps=fqe_steps, gamma=gamma, **shared)
        else:
            found = run.evaluate(task, episodes=episodes, **shared)
    print(found.model_dump_json(indent=1) if as_json else found)
