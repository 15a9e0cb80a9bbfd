from dataclasses import replace

from cl_orl import KeepsRows


class Distance(KeepsRows):
    """Hold the policy by its distance from its former outputs on memory, not by the square."""

    capturable = True
    softness: float = 1e-4

    def label(self, rows, learner):
        groups = [group for group in learner.retained_groups() if group.role == "policy"]
        return replace(rows, labels={group.name: group.label(rows) for group in groups})

    def add_loss(self, update, group):
        if not self.memory or group.role != "policy":
            return None
        rows = self.rehearsed(update)
        drifts = group.drift(rows, rows.labels[group.name])
        return self.alpha * (drifts + self.softness).sqrt().mean()
