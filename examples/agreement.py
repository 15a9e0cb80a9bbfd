from cl_orl import KeepsRows


class Agreement(KeepsRows):
    """Project the gradient onto the weights for which memory wants the same direction."""

    capturable = True
    needs_critics = True

    def change_gradient(self, update, group, gradient):
        if self.memory:
            old = group.gradient(self.rehearsed(update))
            gradient.masked_fill_(gradient * old < 0, 0.0)
