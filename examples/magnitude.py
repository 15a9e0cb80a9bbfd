from cl_orl import Penalty


class Magnitude(Penalty):
    """Hold each weight in proportion to its size: large weights are taken to matter most."""

    alpha = 30.0
    normalise: bool = True
    power: float = 1.0

    def importance(self, group):
        return self.anchors[group.name].abs() ** self.power
