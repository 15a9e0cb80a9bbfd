"""Actions between an environment's own units and the range [-1, 1] that learners use."""

from typing import Any

import numpy as np

from cl_orl.envs.base import Array


def to_unit_range(actions: Array, bounds: tuple[Any, Any]) -> Array:
    """Actions in units where the bounds are -1 and 1. They are not clipped."""
    low, high = (np.asarray(bound, np.float32) for bound in bounds)
    if (low == -1).all() and (high == 1).all():
        return actions
    # An action whose bounds are equal has one value, which becomes 0.
    scaled: Array = (actions - (high + low) / 2) / np.where(high > low, (high - low) / 2, 1)
    return scaled


def from_unit_range(actions: Array, low: Array, high: Array) -> Array:
    """The inverse of `to_unit_range`, at the precision of these bounds."""
    scaled: Array = (high + low) / 2 + (high - low) / 2 * actions
    return scaled


def clipping_note(actions: Array, bounds: tuple[Any, Any]) -> str | None:
    outside = (np.abs(to_unit_range(actions, bounds)) > 1 + 1e-6).any(1)
    if not outside.any():
        return None
    reach = f"{actions.min():.3g} to {actions.max():.3g}"
    return f"{outside.sum():,} actions are out of bounds, and are clipped: they range from {reach}"
