from dataclasses import replace

import torch

from cl_orl import Replay


class Jitter(Replay):
    """Rehearse the kept transitions with fresh noise on their states."""

    noise: float = 0.1
    search_space = {"noise": "log:0.01..0.5"}
    capturable = True
    first_task = "plain"

    def extend_batch(self, update):
        rows = super().extend_batch(update)
        if rows is None:
            return None
        noise = self.noise * torch.randn_like(rows.observations)
        return replace(rows, observations=rows.observations + noise)
