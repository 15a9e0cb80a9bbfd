"""Choosing one of several candidate actions for each state."""

from typing import Literal

from torch import Tensor

from cl_orl.core.batch import Batch

Selection = Literal["argmax", "softmax"]


def best_of(candidates: Tensor, scores: Tensor, how: Selection, rows: Batch) -> Tensor:
    """Choose one of each row's `candidates`, [rows, count, size], by their `scores`.

    `argmax` takes the best, and `softmax` draws one with the rows' noise.
    """
    if how == "softmax":  # Adding Gumbel noise makes the argmax a draw from the softmax.
        scores = scores - (-rows.uniform(scores.shape[1]).log()).log()
    chosen = scores.argmax(1).view(-1, 1, 1).expand(-1, 1, candidates.shape[2])
    return candidates.gather(1, chosen).squeeze(1)
