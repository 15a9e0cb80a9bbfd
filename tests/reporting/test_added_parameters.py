import torch

import cl_orl


class Grows(cl_orl.Replay):
    def __init__(self):
        super().__init__()
        self.layers, self.masks = [], []

    def end_task(self, task, learner):
        super().end_task(task, learner)
        self.layers.append(torch.nn.Linear(4, 3))
        self.masks.append(torch.ones(100, dtype=torch.bool))


def test_added_parameters_are_a_strategy_s_weights_without_its_rows(run):
    folders = [run(replay=replay, steps=2).folder for replay in ("bc", Grows)]
    frame = cl_orl.report(*folders, columns="added_parameters,memory_bytes")
    assert frame["added_parameters"].tolist() == [0, 2 * (4 * 3 + 3)]
    assert (frame["memory_bytes"] > 0).all()
