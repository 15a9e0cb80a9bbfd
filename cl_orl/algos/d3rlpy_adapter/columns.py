"""The columns of d3rlpy's batches that come from a row's place in its episode."""

import torch
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.episodes import goes_on

NEXT_ACTIONS, RETURNS_TO_GO = "next_actions", "returns_to_go"


def next_actions(data: Batch, episodes: Tensor) -> Tensor:
    """The following row's action. An episode's last row has none, and its own stands in."""
    return torch.where(goes_on(episodes)[:, None], data.actions.roll(-1, 0), data.actions)
