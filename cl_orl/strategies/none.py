"""The lower bound: no retention at all."""

from cl_orl.strategies.base.hooks import Strategy


class FineTune(Strategy):
    """Fine-tuning: the same networks go on learning, from the current task alone."""

    stacks = False
    unused = ("memory", "replay_batch", "replay_alpha")
