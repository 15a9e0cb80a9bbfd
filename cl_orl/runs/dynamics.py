"""`cl_orl.fit_dynamics`: a dynamics ensemble on its own, outside any run."""

from collections.abc import Mapping
from typing import Any

from cl_orl.algos.dynamics.ensemble import Ensemble, single_task
from cl_orl.algos.dynamics.network import EnsembleConfig
from cl_orl.config.learner_settings import ConfigSchema
from cl_orl.errors import unknown_name
from cl_orl.nets.layout import Layout
from cl_orl.runs.progress import Display
from cl_orl.tasks.inspection import task_source_for
from cl_orl.training.devices import choose_device, cpu_threads, default_threads, full_precision
from cl_orl.training.dynamics.cache import fit_or_load
from cl_orl.training.inputs import to_batch


def fit_dynamics(
    dataset: Any,
    task: str | None = None,
    *,
    seed: int = 0,
    device: str = "auto",
    progress: bool = True,
    **settings: Any,
) -> Ensemble:
    """Fit a dynamics ensemble to a dataset, or fetch it from the cache.

    Args:
        dataset: Anything that `load_dataset` takes.
        task: A family's task, such as `hopper:0`, whose rule then ends imagined episodes.
        seed: Seeds the weights, the held-out rows and the batches.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        progress: Whether to show notices.
        **settings: Fields of `EnsembleConfig`, such as `members=5, elites=3, max_epochs=50`.
    """
    config, known = ConfigSchema(EnsembleConfig(), _prefixed(settings), {}, (), "dynamics").build()
    for key in _prefixed(settings).keys() - known.keys():
        raise unknown_name("setting", key, known)
    task_source = task_source_for(dataset, task)
    data, env = task_source.read(), task_source.env
    sizes = data.observations.shape[1], data.actions.shape[1]
    layout = single_task(Layout(*sizes, 1, device=choose_device(str(device)), seed=seed), 0)
    model = Ensemble(config, layout, env.termination if env else None)
    with Display(visible=progress).notices(), cpu_threads(default_threads()), full_precision():
        fit_or_load(model, to_batch(data, 0, None, layout))
    return model


def _prefixed(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {f"dynamics.{name}": value for name, value in settings.items()}
