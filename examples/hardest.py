from cl_orl import Replay


class Hardest(Replay):
    """Rehearse the transitions that the policy imitates worst."""

    def select(self, task, learner, budget):
        predicted = learner.act(task.data.observations, task.index)
        error = (predicted - task.data.actions).square().sum(-1)
        return error.topk(budget).indices
