"""Finding an OpenGL backend that works here, with or without a screen."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from cl_orl.errors import UsageError

_BACKENDS = {"linux": ("egl", "osmesa", "glfw"), "darwin": ("cgl",)}.get(sys.platform, ("glfw",))
_TRIAL = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>')).close()"


def working_backend() -> str:
    """The one that `MUJOCO_GL` names, or else the first that can draw."""
    asked = os.environ.get("MUJOCO_GL", "").lower()
    for backend in [asked] if asked in _BACKENDS else _BACKENDS:
        if _draws(backend):
            return backend
    if asked in _BACKENDS:
        raise UsageError(f"MUJOCO_GL={asked} cannot draw here. Unset it, or install that library.")
    raise UsageError(
        "A video needs OpenGL, and none works here. Without a screen, install Mesa's: "
        "`apt-get install libosmesa6` on Debian and Ubuntu."
    )


@cache
def _draws(backend: str) -> bool:
    """In another process: a failure can crash this one, or tie PyOpenGL to that backend."""
    trial = subprocess.run(
        [sys.executable, "-c", _TRIAL],
        env=os.environ | {"MUJOCO_GL": backend},
        cwd=Path(sys.executable).parent,  # `-c` imports from the working folder first.
        capture_output=True,
    )
    return trial.returncode == 0
