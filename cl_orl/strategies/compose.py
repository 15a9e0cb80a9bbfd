"""CompoFormer: Hu et al., "Continual Task Learning through Adaptive Policy Self-Composition",
2024."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import NonNegativeFloat
from torch import Tensor, nn

from cl_orl.core.adapted import adapted, without_adapters
from cl_orl.core.field_types import Count
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.core.policy import BorrowedPolicy, Policy
from cl_orl.strategies.base.composition import Composition, Decoder, attention
from cl_orl.strategies.base.descriptions import check_text_model, embedded
from cl_orl.strategies.base.growing import Frozen
from cl_orl.strategies.base.hooks import Update
from cl_orl.strategies.base.labels import policy_groups
from cl_orl.strategies.base.reuse import COMPARED_ROWS, actions_of, imitation_loss
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.lora import LoRA
from cl_orl.strategies.packnet import PackNet


class Compose(LoRA):
    """Give each task new capacity, and the features of the earlier policies that suit it best.

    Those policies are weighted so that their mean action is closest to the task's data. If one of
    them turns out to act as the new policy does, the task reuses it and gives its capacity back.
    """

    capturable = True
    grows_on_demand = True
    first_task = "own"
    unused = LoRA.unused
    presets = {"paper": {"rank": 8, "scale": 0.125, "decoder_width": 256, "sources": 1000}}
    search_space = {"threshold": "within:10"}
    capacity: Literal["grow", "prune"] = "grow"
    """Whether a task gets `lora`'s adapters, or `packnet`'s share of the weights."""
    threshold: NonNegativeFloat = 0.05
    """An earlier policy is reused if its `imitation_loss` is below this."""
    sources: Count = 2
    """The most earlier policies that a task reads. Each costs a pass for every action."""
    decoder_width: Count = 64
    """The hidden units of the decoder, which adds to the head's output."""
    text_model: str = ""
    """A sentence-transformers model. If given, similar descriptions decide half of the weights."""

    def __init__(self) -> None:
        super().__init__()
        self.packnet = PackNet()
        self.decoders: dict[int, dict[str, Decoder]] = {}
        self.reused: dict[int, int] = {}
        """The earlier task whose policy a task uses, if it has none of its own."""
        self.texts: list[Tensor] = []

    def check_learner(self, learner: Learner[Any]) -> None:
        super().check_learner(learner)
        check_text_model(self.text_model)

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        if self.text_model:
            self.texts.append(embedded(task.description, self.text_model))
        rows, earlier = task.data.subset(COMPARED_ROWS), self._owners(task.index)
        actions = [actions_of(self._learner_of(own, learner), rows, own) for own in earlier]
        if self.capacity == "grow":
            super().begin_task(task, learner)
        else:
            self.packnet.begin_task(task, learner)
        if earlier:
            cosines = [self.texts[own].cpu() @ self.texts[-1] for own in earlier if self.texts]
            weights = attention(actions, rows.actions, cosines, self.sources)
            shares = {earlier[place]: weight for place, weight in weights.items()}
            self.decoders[task.index] = {
                group.name: Decoder(group.network, self.decoder_width, shares)
                for group in policy_groups(learner)
            }

    def adapters(self, index: int, learner: Learner[Any]) -> Mapping[str, nn.Module]:
        index = self.reused.get(index, index)
        adapters = dict(super().adapters(index, learner))
        for name, decoder in self.decoders.get(index, {}).items():
            sources = [self._features_of(own, name, learner) for own in decoder.shares]
            adapters[name] = Composition(adapters.get(name), decoder, sources)
        return adapters

    def before_update(self, task: Task, learner: Learner[Any], step: int) -> None:
        if self.capacity == "prune":
            self.packnet.before_update(task, learner, step)

    def change_weights(self, update: Update, group: Group, before: Tensor) -> None:
        if self.capacity == "grow":
            super().change_weights(update, group, before)
        else:
            self.packnet.change_weights(update, group, before)

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        rows = task.data.subset(COMPARED_ROWS)
        wanted, plain = actions_of(learner, rows, task.index), without_adapters(learner)
        losses = {
            own: imitation_loss(actions_of(self._learner_of(own, plain), rows, own), wanted)
            for own in self._owners(task.index)
        }
        if losses and min(losses.values()) < self.threshold:
            self.reused[task.index] = min(losses, key=losses.__getitem__)
            self.by_task.pop(task.index, None)
            del self.decoders[task.index]
            if self.capacity == "prune":
                self.packnet.release(task, learner)

    def policy(self, index: int, learner: Learner[Any]) -> Learner[Any] | Policy:
        if index in self.reused:
            own = self.reused[index]
            return BorrowedPolicy(self._masked(own, learner), own)
        return self._masked(index, learner)

    def _owners(self, count: int) -> list[int]:
        """Those of the first so many tasks that have a policy of their own."""
        return [task for task in range(count) if task not in self.reused]

    def _masked(self, task: int, learner: Learner[Any]) -> Learner[Any]:
        return self.packnet.policy(task, learner) if self.capacity == "prune" else learner

    def _learner_of(self, task: int, learner: Learner[Any]) -> Learner[Any]:
        return self._masked(task, adapted(learner, self.adapters(task, learner)))

    def _features_of(self, task: int, name: str, learner: Learner[Any]) -> Frozen:
        """A group's network as it is on this task, but for its decoder."""
        group = next(x for x in self._masked(task, learner).groups() if x.name == name)
        return Frozen(group.network, self.by_task.get(task, {}).get(name))
