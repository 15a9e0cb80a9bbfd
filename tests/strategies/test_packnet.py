import pytest
import torch
from d3rlpy.optimizers import AdamWFactory

from cl_orl.strategies.packnet import PackNet
from tests.helpers import LEARNERS, learn, make_learner, make_rows, make_task, with_extras

DECAY = AdamWFactory(weight_decay=0.1)


@pytest.mark.parametrize(
    "options",
    [
        *({"algo": algo} for algo in (*LEARNERS, "d3rlpy:TD3PlusBC")),
        {"actor_optim_factory": DECAY},
        {"algo": "iql", "heads": "one_hot"},
        {"heads": "one_hot"},
    ],
    ids=str,
)
def test_an_old_task_s_actions_stay_bit_for_bit(options):
    learner, strategy, states = make_learner(**options), PackNet(), make_rows(20).observations

    def actions(task):
        return strategy.policy(task, learner).act(states, task, torch.Generator().manual_seed(0))

    learned = []
    for index in range(3):
        before = actions(index)
        learn(learner, strategy, with_extras(make_task(index, 6, rows=100), learner))
        learned.append(actions(index))
        assert not torch.equal(before, learned[-1])
        assert all(torch.equal(actions(task), then) for task, then in enumerate(learned))


def test_it_keeps_the_largest_share_of_each_matrix_with_half_of_the_updates_left():
    learner, strategy, task = make_learner("bc", tasks=4), PackNet(), make_task(0, 100, count=4)
    strategy.begin_task(task, learner)
    before = learner.actor.copy()
    strategy.before_update(task, learner, 49)
    assert torch.equal(learner.actor.weights, before.weights)
    strategy.before_update(task, learner, 50)
    *trunk, heads = zip(*(net.blocks(net.weights) for net in (learner.actor, before)), strict=True)
    for now, then in trunk[::2]:
        smallest_kept = then.abs().flatten().topk(then.numel() // 4).values[-1]
        assert torch.equal(now, then * (then.abs() >= smallest_kept))
    assert all(torch.equal(now, then) for now, then in (*trunk[1::2], heads))


def test_tasks_end_with_equal_shares_and_each_is_learned():
    learner, strategy = make_learner("bc", learning_rate=1e-2), PackNet()
    for index in range(3):
        learn(learner, strategy, make_task(index, 600))
    owners = learner.actor.blocks(strategy.owners["actor"])
    assert owners[2].flatten().bincount().tolist() == [342, 341, 341]
    assert (owners[1] == 0).all()
    for task in range(3):
        rows = make_rows(500, task, seed=1)
        assert strategy.policy(task, learner).actor_loss(rows).mean() < 0.4 * rows.actions.var()
