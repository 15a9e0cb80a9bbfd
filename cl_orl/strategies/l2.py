"""The plainest weight penalty."""

from cl_orl.core.groups import Group
from cl_orl.strategies.base.penalty import NO_ROWS, Penalty


class L2(Penalty):
    """Hold all weights alike, by (theta - theta*)^2 / 2. This is `ewc` with F = 1."""

    alpha = 30.0
    normalise: bool = True
    unused = NO_ROWS

    def importance(self, group: Group) -> float:
        return 0.5
