"""The names of learners, strategies and selectors. Listing them imports none."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import entry_points
from typing import NamedTuple

from cl_orl.config.spelling import usual_name
from cl_orl.errors import UsageError, unknown_name

D3RLPY_PREFIX = "d3rlpy:"
"""What precedes the name of one of d3rlpy's own algorithms in `--algo`."""
BEST = "mixture"
"""The strategy that `--replay best` stands for: the one that the leaderboard recommends."""


class Entry(NamedTuple):
    """What a name stands for, and the line that `cl-orl list` shows for it."""

    target: str
    """`module:Class`"""
    summary: str
    fixed: Mapping[str, str] = {}
    """Attributes that the name decides, where one class has several names."""


@dataclass(frozen=True)
class Registry:
    """The names that one option takes: the built-in ones, and those of installed packages."""

    noun: str
    plural: str
    """Installed packages add names in the entry-point group `cl_orl.<plural>`."""
    base: str
    """`module:Class` of the class that they all derive from."""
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
        name = usual_name(name, self.entries)
        if name not in self.entries:
            raise UsageError(f"{unknown_name(self.noun, name, self.entries)}{self.advice}")
        return self.entries[name].target


LEARNERS = Registry(
    "algorithm",
    "algorithms",
    "cl_orl.core.learner:Learner",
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
        "qvpo": Entry("cl_orl.algos.qvpo:QVPO", "Q-weighted diffusion"),
        "gmpo": Entry("cl_orl.algos.gmpo:GMPO", "Advantage-weighted diffusion or flow matching"),
        "fql": Entry("cl_orl.algos.fql:FQL", "Flow Q-learning, which acts in one pass"),
        "dt": Entry("cl_orl.algos.dt:DT", "Decision Transformer: cloning, given the return to go"),
        "diffuser": Entry("cl_orl.algos.diffuser:Diffuser", "A diffusion over the coming steps"),
    },
    advice=f" d3rlpy's own are named like {D3RLPY_PREFIX}ReBRAC.",
)
STRATEGIES = Registry(
    "strategy",
    "strategies",
    "cl_orl.strategies.base.hooks:Strategy",
    {
        "none": Entry("cl_orl.strategies.none:FineTune", "Fine-tuning: the lower bound"),
        "orl": Entry("cl_orl.strategies.orl:Replay", "The learner's own losses on kept rows"),
        "bc": Entry("cl_orl.strategies.bc:CloneOutputs", "Keep the old outputs on kept rows"),
        "derpp": Entry("cl_orl.strategies.derpp:DERPP", "bc on half the kept rows, orl on half"),
        "oer": Entry("cl_orl.strategies.oer:OER", "A second actor that only imitates, with mbes"),
        "distill": Entry(
            "cl_orl.strategies.distill:Distill", "Imitate the former policy around the kept states"
        ),
        "mixture": Entry(
            "cl_orl.strategies.mixture:MixtureReplay",
            "Imitate the former policy on rows from a Gaussian mixture",
        ),
        "generative": Entry(
            "cl_orl.strategies.generative:GenerativeReplay", "bc on states from a diffusion model"
        ),
        "lwf": Entry("cl_orl.strategies.lwf:LwF", "Keep the old outputs on the new task's states"),
        "gem": Entry("cl_orl.strategies.gem:GEM", "Raise no old task's loss on its kept rows"),
        "agem": Entry("cl_orl.strategies.agem:AGEM", "Do not raise the mean loss on kept rows"),
        "ewc": Entry("cl_orl.strategies.ewc:EWC", "Hold weights by their Fisher information"),
        "si": Entry("cl_orl.strategies.si:SI", "Hold weights by how much they lowered the loss"),
        "r_walk": Entry("cl_orl.strategies.r_walk:RWalk", "ewc's and si's measures together"),
        "l2": Entry("cl_orl.strategies.l2:L2", "Hold all weights alike"),
        "mas": Entry("cl_orl.strategies.mas:MAS", "Hold weights by their effect on the outputs"),
        "packnet": Entry(
            "cl_orl.strategies.packnet:PackNet", "Each task owns a share of the weights"
        ),
        "lora": Entry("cl_orl.strategies.lora:LoRA", "Low-rank adapters on a frozen first task"),
        "progressive": Entry(
            "cl_orl.strategies.progressive:Progressive", "A new column, which reads the old ones"
        ),
        "compose": Entry(
            "cl_orl.strategies.compose:Compose", "Build on similar tasks' policies, or reuse one"
        ),
        "subspace": Entry(
            "cl_orl.strategies.subspace:Subspace", "Each task's weights are a mixture of anchors"
        ),
        "l2m": Entry("cl_orl.strategies.l2m:L2M", "A pool of adapters, chosen by learned keys"),
        "router": Entry(
            "cl_orl.strategies.router:Router", "Infers the task for another, as in lora+router"
        ),
        "independent": Entry(
            "cl_orl.strategies.independent:Independent", "Separate networks for each task"
        ),
        "joint": Entry("cl_orl.strategies.joint:Joint", "All data so far: the upper bound"),
    },
)
_SELECTORS = "cl_orl.strategies.selectors"


def _ranked(score: str, cls: str, meaning: str, units: tuple[str, ...]) -> dict[str, Entry]:
    """The names under which one score is maximised or minimised, over rows or episodes."""
    phrases = {"row": "Rows with the {}", "end": "Episodes that end with the {}"}
    phrases["mean"] = "Episodes with the {} on average"
    return {
        f"{keep}_{score}_{by}".removesuffix("_row"): Entry(
            f"{_SELECTORS}.ranked:{cls}",
            phrases[by].format(f"{extreme} {meaning}"),
            {"keep": keep, "by": by},
        )
        for by in units
        for keep, extreme in (("max", "highest"), ("min", "lowest"))
    }


_UNITS = ("row", "end", "mean")
SELECTORS = Registry(
    "selector",
    "selectors",
    f"{_SELECTORS}.base:Selector",
    {
        "random_transition": Entry(
            f"{_SELECTORS}.random:RandomTransition", "A uniform sample of rows"
        ),
        "reservoir": Entry(
            f"{_SELECTORS}.reservoir:Reservoir", "A uniform sample of all tasks' rows so far"
        ),
        "random_episode": Entry(
            f"{_SELECTORS}.ranked:ByChance", "Random episodes", {"keep": "max", "by": "end"}
        ),
        **_ranked("reward", "ByReward", "reward", _UNITS),
        **_ranked("match", "ByMatch", "agreement of policy and data", _UNITS),
        **_ranked("model", "ByModel", "likelihood in the dynamics model", _UNITS),
        **_ranked("supervise", "BySurprise", "TD error", ("row",)),
        "coverage": Entry(f"{_SELECTORS}.coverage:Coverage", "The most isolated states"),
        "prototypes": Entry(f"{_SELECTORS}.prototypes:Prototypes", "The rows at k-means' centres"),
        "generate": Entry(f"{_SELECTORS}.generate:Generate", "Short rollouts in a dynamics model"),
        "siamese": Entry(f"{_SELECTORS}.siamese:Siamese", "Rows that cover a learned embedding"),
        "mbes": Entry(f"{_SELECTORS}.mbes:MBES", "Real rows that the policy would visit"),
    },
)
