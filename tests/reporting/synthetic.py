"""Results with chosen scores, in the shape of a stored real one."""

import hashlib
import json
from pathlib import Path

import numpy as np

from cl_orl.reporting.metrics import metrics

STORED = Path(__file__).parent.parent / "stored" / "format1"
TEMPLATE = json.loads((STORED / "finished" / "result.json").read_text())
MEASURED = {"random": 0.0, "expert": 1000.0, "source": "measured"}
KEEPS_NOTHING = dict.fromkeys(("select", "memory", "replay_batch", "replay_alpha"))


def result(
    scores,
    replay="orl",
    seed=0,
    *,
    dataset="walks",
    data=None,
    origin="generated",
    references=MEASURED,
    config=(),
    provenance=(),
    cost=(),
    points=1,
    order=None,
):
    """`data` stands for the data's content. Curves go straight from row to row, in `points`.

    `order` has the numbers of the tasks. The columns of `scores` are in that order too.
    """
    tasks = [f"{dataset}:{index}" for index in order or range(len(scores[0]))]
    settings = TEMPLATE["config"] | {"dataset": dataset, "tasks": tasks, "replay": replay}
    settings |= {"seed": seed, **(KEEPS_NOTHING if replay in ("none", "independent") else {})}
    datasets = [
        TEMPLATE["provenance"]["datasets"][0]
        | {"sha256": hashlib.sha256(ascii((data, task)).encode()).hexdigest()}
        | {"origin": origin, "references": references, "environment": {"task": task}}
        for task in tasks
    ]
    rows = np.array(scores, dtype=float)
    curves = [_point(0, None, rows[0])]
    for task in range(len(tasks)):
        for row in np.linspace(rows[task], rows[task + 1], points + 1)[1:]:
            curves.append(_point(100 * len(curves), task, row))
    return TEMPLATE | {
        "config": settings | dict(config),
        "provenance": TEMPLATE["provenance"] | {"datasets": datasets, **dict(provenance)},
        "tasks": tasks,
        "returns": (10 * rows).tolist(),
        "scores": rows.tolist(),
        "curves": curves,
        "metrics": metrics(rows.tolist()),
        "cost": TEMPLATE["cost"] | dict(cost),
    }


def _point(updates, task, scores):
    values = {"returns": (10 * scores).tolist(), "scores": scores.tolist()}
    return {"updates": updates, "task": task, "episodes": 10, **values}


def write(folder, content):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "result.json").write_text(json.dumps(content, indent=1))
    return folder


def ending_at(performance):
    """Two tasks that are learned to 60 and end at this score."""
    return [[0, 0], [60, 0], [performance, performance]]


def noisy_scores(tasks, retention, stream):
    """Each task is learned to about 65, and keeps this share of it per later task."""
    since = np.arange(tasks + 1)[:, None] - 1 - np.arange(tasks)
    return 65 * retention ** since.clip(0) * (since >= 0) + stream.normal(0, 3, since.shape)
