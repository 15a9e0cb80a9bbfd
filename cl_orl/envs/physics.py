"""MuJoCo models, and stepping many copies of one in a single call."""

import threading
from collections.abc import Callable
from importlib.resources import files
from typing import Annotated, Literal, NamedTuple

import mujoco
import numpy as np
from mujoco import rollout
from numpy.typing import ArrayLike
from pydantic import AfterValidator

from cl_orl.envs.base import Array
from cl_orl.envs.contacts import list_pairs, mix_parameters

Inertia = Literal["stock", "legacy"]
"""MuJoCo once gave a capsule the inertia of a cylinder that is longer by half a radius at
each end. Data recorded with mujoco-py replays only with that `legacy` inertia."""
_MOST_KEPT = 4
_LEAST_MULTIPLE, _MOST_MULTIPLE = 0.1, 5


def _multiple(value: float) -> float:
    if not _LEAST_MULTIPLE <= value <= _MOST_MULTIPLE:
        raise ValueError(
            f"it multiplies the usual value, so it lies between {_LEAST_MULTIPLE} and "
            f"{_MOST_MULTIPLE}: 0.5 halves it"
        )
    return value


class Physics(NamedTuple):
    """The parameters that every built-in robot has. Each multiplies its model's own value."""

    gravity: Annotated[float, AfterValidator(_multiple)] = 1.0
    mass: Annotated[float, AfterValidator(_multiple)] = 1.0
    """Of every body, and so their inertia too."""
    friction: Annotated[float, AfterValidator(_multiple)] = 1.0
    """Of every contact."""

    def apply_to(self, model: mujoco.MjModel) -> None:
        if self == Physics():
            return
        model.opt.gravity[:] *= self.gravity
        set_constants(
            model,
            body_mass=self.mass * model.body_mass,
            body_inertia=self.mass * model.body_inertia,
            geom_friction=self.friction * model.geom_friction,
        )


def load_model(
    asset: str, inertia: Inertia, edit: Callable[[mujoco.MjSpec], None] | None = None
) -> mujoco.MjModel:
    """Compile one of Gymnasium's robots, after any `edit` of its description."""
    path = files("gymnasium") / "envs" / "mujoco" / "assets" / asset
    spec = mujoco.MjSpec.from_string(path.read_text(encoding="utf-8"))
    if edit is not None:
        edit(spec)
    list_pairs(spec)
    model = spec.compile()
    mix_parameters(model)
    if inertia == "legacy":
        for geom in spec.geoms:
            if geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE:
                _capsule_to_cylinder(geom)
        cylinders = spec.compile()
        fields = ("body_mass", "body_inertia", "body_ipos", "body_iquat")
        set_constants(model, **{field: getattr(cylinders, field) for field in fields})
    # One robot is one constraint island, so the search that newer MuJoCos make only costs time.
    model.opt.disableflags |= int(getattr(mujoco.mjtDisableBit, "mjDSBL_ISLAND", 0))
    return model


def set_constants(model: mujoco.MjModel, **arrays: ArrayLike) -> None:
    """Overwrite arrays of a compiled model, and recompute what derives from them."""
    for name, values in arrays.items():
        getattr(model, name)[:] = np.reshape(values, getattr(model, name).shape)
    mix_parameters(model)
    mujoco.mj_setConst(model, mujoco.MjData(model))


def _capsule_to_cylinder(geom: mujoco.MjsGeom) -> None:
    extension = geom.size[0] / 2
    geom.type = mujoco.mjtGeom.mjGEOM_CYLINDER
    if np.isnan(geom.fromto[0]):
        geom.size[1] += extension
    else:
        axis = geom.fromto[3:] - geom.fromto[:3]
        axis *= extension / np.linalg.norm(axis)
        geom.fromto += np.concatenate([-axis, axis])


class Simulator:
    """Advances a batch of states by one control step, without holding the GIL.

    A state is a row of time, `qpos` and `qvel`. The solver is never warm-started across
    control steps, so a row's successor depends on that row and its action alone.
    """

    def __init__(self, model: mujoco.MjModel, frame_skip: int) -> None:
        self.model = model
        self.frame_skip = frame_skip
        self.dt = model.opt.timestep * frame_skip
        self.width = 1 + model.nq + model.nv

    def change(self, physics: Physics) -> None:
        """Multiply its gravity, masses and friction. That is done once, before any step."""
        physics.apply_to(self.model)

    def states(self, qpos: Array, qvel: Array) -> Array:
        return np.column_stack([np.zeros(len(qpos)), qpos, qvel])

    def split(self, states: Array) -> tuple[Array, Array, Array]:
        """Views of the time, `qpos` and `qvel` columns. A task may keep more after them."""
        velocities = 1 + self.model.nq
        return states[:, :1], states[:, 1:velocities], states[:, velocities : self.width]

    def models(self, states: Array) -> list[mujoco.MjModel]:
        """The model with which to step each of these states. All have the same sizes."""
        return [self.model] * len(states)

    def step(self, states: Array, actions: Array) -> Array:
        models, starts, controls, path = self._arguments(states, actions)
        self._roll(models, starts, controls, path)
        return path[:, -1]

    def step_with_contacts(self, states: Array, actions: Array) -> tuple[Array, Array]:
        """The next states, and the contact forces on each body: [rows, bodies, 6]."""
        models, starts, controls, path = self._arguments(states, actions)
        forces = np.empty((len(states), self.model.nbody, 6))
        for row, model in enumerate(models):
            only = slice(row, row + 1)
            data = self._roll([model], starts[only], controls[only], path[only])
            mujoco.mj_rnePostConstraint(model, data)
            forces[row] = data.cfrc_ext
        return path[:, -1], forces

    def _arguments(
        self, states: Array, actions: Array
    ) -> tuple[list[mujoco.MjModel], Array, Array, Array]:
        controls = np.empty((len(states), self.frame_skip, self.model.nu))
        controls[:] = actions[:, None]
        starts = np.ascontiguousarray(states[:, : self.width], dtype=np.float64)
        path = np.empty((len(states), self.frame_skip, self.width))
        return self.models(states), starts, controls, path

    def _roll(
        self, models: list[mujoco.MjModel], starts: Array, controls: Array, path: Array
    ) -> mujoco.MjData:
        """Fill `path` with the state after each frame. Return the data as the last row left it."""
        data = _workspace.data_for(self, models[0])
        _workspace.runner.rollout(
            models, [data], starts, controls, nstep=self.frame_skip, state=path, skip_checks=True
        )
        return data


class _Workspace(threading.local):
    """A thread's scratch memory for its last few simulators. Each takes half a megabyte."""

    def __init__(self) -> None:
        self.runner = rollout.Rollout()
        self._data: dict[Simulator, mujoco.MjData] = {}

    def data_for(self, simulator: Simulator, model: mujoco.MjModel) -> mujoco.MjData:
        if simulator not in self._data:
            self._data = dict(list(self._data.items())[1 - _MOST_KEPT :])
            self._data[simulator] = mujoco.MjData(model)
        return self._data[simulator]


_workspace = _Workspace()
