"""The names of learners, strategies and selectors. Listing them imports none."""

from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import entry_points
from typing import NamedTuple

from cl_orl.errors import UsageError, unknown_name

STOCK_PREFIX = "d3rlpy:"
"""What precedes the name of one of d3rlpy's own algorithms in `--algo`."""


class Entry(NamedTuple):
    target: str
    """`module:Class`"""
    summary: str


@dataclass(frozen=True)
class Registry:
    noun: str
    plural: str
    """Installed packages add names in the entry-point group `cl_orl.<plural>`."""
    base: str
    built_in: dict[str, Entry]
    advice: str = ""
    """Follows the message about an unknown name."""

    @cached_property
    def entries(self) -> dict[str, Entry]:
        entries = dict(self.built_in)
        for point in entry_points(group=f"cl_orl.{self.plural}"):
            # A package must not change what a built-in name means in a published table.
            entries.setdefault(point.name, Entry(point.value, f"From {point.module}"))
        return entries

    def target(self, name: str) -> str:
        if name not in self.entries:
            raise UsageError(f"{unknown_name(self.noun, name, self.entries)}{self.advice}")
        return self.entries[name].target


LEARNERS = Registry(
    "algorithm",
    "algorithms",
    "cl_orl.algos.learner:Learner",
    {
        "td3_plus_bc": Entry("cl_orl.algos.td3_plus_bc:TD3PlusBC", "TD3 held close to the data"),
        "bc": Entry("cl_orl.algos.bc:BC", "Behaviour cloning"),
        "iql": Entry("cl_orl.algos.iql:IQL", "Implicit Q-learning"),
        "cql": Entry("cl_orl.algos.cql:CQL", "Conservative Q-learning"),
        "combo": Entry("cl_orl.algos.combo:COMBO", "Conservative Q-learning with model rollouts"),
        "mopo": Entry("cl_orl.algos.mopo:MOPO", "SAC in a model that charges for uncertainty"),
        "diffusion_bc": Entry(
            "cl_orl.algos.diffusion_bc:DiffusionBC", "Cloning with a diffusion or a flow"
        ),
        "diffusion_ql": Entry(
            "cl_orl.algos.diffusion_ql:DiffusionQL", "A diffusion policy that climbs Q"
        ),
        "diffusion_dice": Entry(
            "cl_orl.algos.diffusion_dice:DiffusionDICE", "A behaviour model with in-sample guidance"
        ),
        "qvpo": Entry("cl_orl.algos.qvpo:QVPO", "Q-weighted diffusion, offline"),
        "gmpo": Entry("cl_orl.algos.gmpo:GMPO", "Advantage-weighted diffusion or flow matching"),
        "fql": Entry("cl_orl.algos.fql:FQL", "Flow Q-learning, which acts in one pass"),
    },
    advice=f" d3rlpy's own are named like {STOCK_PREFIX}ReBRAC.",
)
STRATEGIES = Registry(
    "strategy",
    "strategies",
    "cl_orl.strategies.base:Strategy",
    {
        "none": Entry("cl_orl.strategies.none:FineTune", "Fine-tuning: the lower bound"),
        "orl": Entry("cl_orl.strategies.orl:Replay", "The learner's own losses on kept rows"),
        "bc": Entry("cl_orl.strategies.bc:CloneOutputs", "Keep the old outputs on kept rows"),
        "independent": Entry(
            "cl_orl.strategies.independent:Independent", "Separate networks for each task"
        ),
        "joint": Entry("cl_orl.strategies.joint:Joint", "All data so far: the upper bound"),
    },
)
SELECTORS = Registry(
    "selector",
    "selectors",
    "cl_orl.strategies.selectors.base:Selector",
    {
        "random_transition": Entry(
            "cl_orl.strategies.selectors.random:RandomTransition", "A uniform sample of rows"
        ),
    },
)
