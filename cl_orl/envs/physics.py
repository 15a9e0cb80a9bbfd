"""MuJoCo models, and stepping many copies of one in a single call."""

import threading
from importlib.resources import files

import mujoco
import numpy as np
from mujoco import rollout

from cl_orl.envs.base import Array


def load_model(asset: str, *, legacy_inertia: bool) -> mujoco.MjModel:
    """Compile one of Gymnasium's robots.

    MuJoCo once gave a capsule the inertia of a cylinder that is longer by half a radius
    at each end. Data recorded with mujoco-py replays only with that `legacy_inertia`.
    """
    path = files("gymnasium") / "envs" / "mujoco" / "assets" / asset
    spec = mujoco.MjSpec.from_string(path.read_text(encoding="utf-8"))
    model = spec.compile()
    if legacy_inertia:
        for geom in spec.geoms:
            if geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE:
                _capsule_to_cylinder(geom)
        cylinders = spec.compile()
        for field in ("body_mass", "body_inertia", "body_ipos", "body_iquat"):
            getattr(model, field)[:] = getattr(cylinders, field)
        mujoco.mj_setConst(model, mujoco.MjData(model))
    # One robot is one constraint island, so searching for islands only costs time.
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)
    return model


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
        self._per_thread = threading.local()

    def states(self, qpos: Array, qvel: Array, time: float = 0.0) -> Array:
        return np.column_stack([np.full(len(qpos), time), qpos, qvel])

    def split(self, states: Array) -> tuple[Array, Array, Array]:
        """Views of the time, `qpos` and `qvel` columns."""
        velocities = 1 + self.model.nq
        return states[:, :1], states[:, 1:velocities], states[:, velocities:]

    def step(self, states: Array, actions: Array) -> Array:
        local = self._per_thread
        if not hasattr(local, "data"):
            local.data, local.runner = mujoco.MjData(self.model), rollout.Rollout()
        count, width = states.shape
        controls = np.empty((count, self.frame_skip, self.model.nu))
        controls[:] = actions[:, None]
        path = np.empty((count, self.frame_skip, width))
        local.runner.rollout(
            [self.model] * count,
            [local.data],
            np.ascontiguousarray(states, dtype=np.float64),
            controls,
            nstep=self.frame_skip,
            state=path,
            skip_checks=True,
        )
        return path[:, -1]
