"""TD3+BC in stock d3rlpy, with cl-orl's networks and batch."""

from collections.abc import Iterator

import d3rlpy
import numpy as np
from peer_runs import Act, FineTune, Job

COLUMNS = ("observations", "actions", "rewards", "terminals", "timeouts")
SILENT = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}


def fine_tuning(job: Job) -> FineTune:
    datasets = []
    for file in job.files:
        with np.load(file) as arrays:
            datasets.append(d3rlpy.dataset.MDPDataset(*(arrays[name] for name in COLUMNS)))
    scaler = d3rlpy.preprocessing.StandardObservationScaler()
    scaler.fit_with_transition_picker(datasets[0].episodes, datasets[0].transition_picker)

    def fine_tune(seed: int) -> Iterator[Act]:
        d3rlpy.seed(seed)
        algo = d3rlpy.algos.TD3PlusBCConfig(alpha=1.0, observation_scaler=scaler).create(job.device)
        algo.build_with_dataset(datasets[0])
        yield algo.predict
        for dataset in datasets:
            for _ in algo.fitter(dataset, job.stretch * len(job.episodes), job.stretch, **SILENT):
                yield algo.predict

    return fine_tune
