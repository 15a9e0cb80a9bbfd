"""The plainest weight penalty."""

from cl_orl.core.groups import Group
from cl_orl.strategies.base.penalty import NO_ROWS, Penalty


class L2(Penalty):
    """(theta - theta*)^2 / 2: `ewc` with every weight equally important."""

    alpha = 300.0
    unused = NO_ROWS

    def importance(self, group: Group) -> float:
        return 0.5
