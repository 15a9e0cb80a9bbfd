from cl_orl import Ranked


class Boldest(Ranked):
    """Keep the rows with the largest actions."""

    def scores(self, task, learner):
        return task.data.actions.norm(dim=1)
