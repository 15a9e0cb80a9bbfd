"""Logging a loss's own value as a diagnostic. docs/learners.md lists the names in use."""

from collections.abc import Callable

from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Losses, LossFunction


def logged_as(name: str, loss: Callable[[Batch], Tensor]) -> LossFunction:
    """This loss, also logged under `name` without the strategy's weights and added terms."""

    def with_diagnostic(batch: Batch) -> Losses:
        losses = loss(batch)
        return losses, {name: losses}

    return with_diagnostic
