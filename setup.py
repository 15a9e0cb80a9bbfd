"""Puts tasks/ and task_config/ into the wheel. All else is in pyproject.toml."""

from pathlib import Path
from shutil import copytree, rmtree

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithData(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            bundled = Path(self.build_lib, "cl_orl", "bundled")
            rmtree(bundled, ignore_errors=True)
            for folder in ("tasks", "task_config"):
                copytree(folder, bundled / folder)


setup(cmdclass={"build_py": BuildWithData})
