"""Telling MuJoCo in advance which geoms can touch, so that it need not search at every step.

The contacts, their order and their parameters are those that its search finds, so every step
gives the same bits.
"""

import mujoco
import numpy as np


def list_pairs(spec: mujoco.MjSpec) -> None:
    """Pair each of the world's geoms with each of the robot's, unless the robot can touch itself.

    The compiled model then needs `mix_parameters`.
    """
    count = len(spec.worldbody.geoms)
    world, robot = spec.geoms[:count], spec.geoms[count:]
    if any(geom.conaffinity for geom in robot):
        return
    for number, geom in enumerate(spec.geoms):
        geom.name = geom.name or f"geom {number}"
    for fixed in world:
        for moving in robot:
            if fixed.conaffinity & moving.contype:
                spec.add_pair(geomname1=fixed.name, geomname2=moving.name)
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0


def mix_parameters(model: mujoco.MjModel) -> None:
    """Give each pair the parameters that MuJoCo derives from two geoms of equal priority."""
    geoms = np.stack([model.pair_geom1, model.pair_geom2])
    model.pair_dim[:] = model.geom_condim[geoms].max(0)
    model.pair_margin[:] = model.geom_margin[geoms].max(0)
    model.pair_gap[:] = model.geom_gap[geoms].max(0)
    # A geom has one sliding, torsional and rolling friction. A pair has two, one and two.
    model.pair_friction[:] = model.geom_friction[geoms].max(0)[:, [0, 0, 1, 2, 2]]
    model.pair_solref[:] = model.geom_solref[geoms].mean(0)
    model.pair_solimp[:] = model.geom_solimp[geoms].mean(0)
