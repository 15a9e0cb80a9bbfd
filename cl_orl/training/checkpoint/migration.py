"""Reading the checkpoints of format 1, which name modules and classes as cl-orl 0.1.0 had them."""

from typing import Any

_MODULES = {
    "cl_orl.algos.batch": "cl_orl.core.batch",
    "cl_orl.algos.learner": "cl_orl.core.learner",
    "cl_orl.algos.groups": "cl_orl.core.groups",
    "cl_orl.algos.stock.learner": "cl_orl.algos.d3rlpy_adapter.learner",
    "cl_orl.algos.generative.sampler": "cl_orl.algos.generative.solver",
    "cl_orl.strategies.memory": "cl_orl.strategies.base.memory",
    "cl_orl.strategies.stack": "cl_orl.strategies.base.stack",
    "cl_orl.strategies.state_model": "cl_orl.strategies.base.state_model",
}
_CLASSES = {"Stock": "D3rlpyLearner", "Sampler": "Solver", "ModuleWeights": "AlgorithmWeights"}
_NO_EXTRAS = {"name": "added", "kind": "dict", "ordered": False, "default": None, "items": []}


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's JSON, as today's format has it."""
    return content | {"state": _node(content["state"])} if content["format"] == 1 else content


def _node(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_node, node))
    if not isinstance(node, dict):
        return node
    node = {key: _node(value) for key, value in node.items()}
    module, name = node["class"] if isinstance(node.get("class"), list) else ("", "")
    if str(module).startswith("cl_orl."):
        is_layers = (module, name) == ("cl_orl.nets.relu_stack", "Stack")
        node["class"] = [
            _MODULES.get(module, module),
            "LayerStack" if is_layers else _CLASSES.get(name, name),
        ]
        attributes = node.get("attributes", {})
        if name == "Batch":
            attributes.setdefault("extras", _NO_EXTRAS)
        names = {"sampler": "solver"}
        if "_shapes" in attributes:
            names = {"_shapes": "shapes", "_sizes": "sizes", "_trunk": "encoder"}
        if attributes:
            node["attributes"] = {names.get(k, k): x for k, x in attributes.items()}
    return node
