from cl_orl import Strategy


class Anchor(Strategy):
    """Pull every network back towards its weights at the end of the previous task."""

    alpha = 0.01
    decay: float = 1.0

    def begin_task(self, task, learner):
        self.anchors = learner.snapshot() if task.index > 0 else {}

    def add_loss(self, update, group):
        if group.name not in self.anchors:
            return None
        strength = self.alpha * self.decay**update.step
        return strength * (group.network.weights - self.anchors[group.name]).square().sum()
