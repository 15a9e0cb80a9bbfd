"""`cl-orl export`"""

import sys
from pathlib import Path
from typing import Annotated

from cl_orl.cli.options import After, Algo, Folder, Force, Replay, option, stage


def export(
    folder: Folder,
    task: Annotated[int, option("I", "The task's place in the sequence, from 0.")],
    to: Annotated[Path, option("FILE", "A stock d3rlpy .d3, or a PyTorch program, .pt2.")],
    after: After = None,
    algo: Algo = None,
    replay: Replay = None,
    force: Force = False,
) -> None:
    """Write a task's policy to a file that opens without cl-orl.

    It takes raw observations, and gives actions within the task's bounds.
    """
    from cl_orl.runs.load import load_run
    from cl_orl.runs.progress import Display

    with Display(visible=True).notices():
        run = load_run(folder, algo, replay=replay)
        run.export(to, task, stage(after), force=force)
    print(f"The policy of {run.tasks[task]}: {to}", file=sys.stderr)
