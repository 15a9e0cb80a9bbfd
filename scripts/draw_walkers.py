"""Draw the 50 bodies of `walker_dir` into tasks/, from the distribution that MACAW used."""

import numpy as np
from train_behaviour import write_rows

from cl_orl.envs.physics import load_model

BASES = {"body_mass": 1.5, "body_inertia": 1.5, "dof_damping": 1.3, "geom_friction": 1.5}

if __name__ == "__main__":
    model, stream = load_model("walker2d.xml", "legacy"), np.random.default_rng(0)
    rows = []
    for _ in range(50):
        row = {}
        for name, base in BASES.items():
            values = getattr(model, name).ravel()
            row[name] = (values * base ** stream.uniform(-3, 3, values.size)).round(6).tolist()
        rows.append(row)
    write_rows("walker_dir", "tasks", rows)
