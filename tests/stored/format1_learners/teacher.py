from cl_orl import Replay


class Teacher(Replay):
    """Keeps rows and a copy of the learner, whose classes a checkpoint therefore names."""

    alpha = 0.5

    def begin_task(self, task, learner):
        self.teacher = learner.copy()

    def add_loss(self, update, group):
        seen = update.batch.observations
        if group.name != "actor":
            return None
        return (update.learner.act(seen, 0) - self.teacher.act(seen, 0)).square().mean()
