"""Videos. Only the test that draws a robot needs OpenGL."""

import json
import os
import sys
from pathlib import Path

import gymnasium
import imageio.v2 as imageio
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv

from cl_orl import UsageError
from cl_orl.envs import opengl
from cl_orl.envs.cameras import camera
from cl_orl.envs.families import FamilyTask
from cl_orl.evaluation.video import VIDEO_FORMATS, video_writer


class Counting(PendulumEnv):
    """Its picture, of odd sides, gets brighter by 10 with each step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}

    def reset(self, **options):
        self.steps = 0
        return super().reset(**options)

    def step(self, action):
        self.steps += 1
        return super().step(action)

    def render(self):
        print("A greeting.")
        return np.full((31, 45, 3), 10 * self.steps, np.uint8)


class Unseen(PendulumEnv):
    metadata = {"render_modes": []}


@pytest.fixture
def run_in(run, monkeypatch):
    def one_task(cls, **options):
        spec = gymnasium.envs.registration.EnvSpec("Own-v0", cls, max_episode_steps=20)
        monkeypatch.setitem(gymnasium.registry, "Own-v0", spec)
        entry = {"env": "Own-v0", "generate": "random", "transitions": 40}
        return run({"tasks": [entry]}, steps=2, **options)

    return one_task


@pytest.mark.parametrize("file", ["a b:c.mp4" if os.name == "posix" else "a.mp4", "a.gif"])
def test_a_video_is_the_evaluation_s_first_episode_in_real_time(run_in, cli, file):
    done = run_in(Counting, algo="diffusion_bc")
    printed = cli("evaluate", done.folder, "--video", file, "--json")
    (task,) = json.loads(printed.out)["tasks"]
    assert task["mean_return"] == done.returns[1][0]
    assert done.video(file, 0, force=True) == task["returns"][0]
    with imageio.get_reader(Path(file).absolute()) as video:
        brightness = [picture[10, 10, 0] for picture in video]
        timing = video.get_meta_data()
    np.testing.assert_allclose(brightness, range(0, 200, 20), atol=3)
    assert timing.get("fps") == 25 or timing["duration"] == 40


def test_what_is_missing_for_a_video_is_named(run_in, monkeypatch):
    with pytest.raises(UsageError, match="no render mode"):
        run_in(Unseen).video("a.mp4", 0)
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(UsageError, match="extra `video`"):
        run_in(Counting).video("a.mp4", 0)
    monkeypatch.setattr(opengl, "_draws", lambda backend: False)
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    with (
        pytest.raises(UsageError, match="libosmesa6" if sys.platform == "linux" else "OpenGL"),
        camera(FamilyTask.parse("hopper:0").env),
    ):
        pass
    assert not list(Path().glob("*a.mp4*"))


def test_a_failed_encoding_leaves_the_old_file(monkeypatch):
    kept = Path("kept.mp4")
    kept.write_text("mine")
    monkeypatch.setitem(VIDEO_FORMATS, ".mp4", "-f unknown")
    with pytest.raises(UsageError, match="FFmpeg failed"), video_writer(kept, 25) as add:
        add(np.zeros((480, 640, 3), np.uint8))
    assert [path.read_text() for path in Path().glob("*kept*")] == ["mine"]


def test_a_maze_is_drawn_with_its_goal_and_its_ant_where_they_are():
    try:
        opengl.working_backend()
    except UsageError as error:
        pytest.skip(str(error))
    maze = FamilyTask.parse("antmaze:0", {"goal": (8, 8)}).env
    (start,) = maze.reset([np.random.default_rng(0)])
    with camera(maze) as view:
        red, green, blue = np.moveaxis(view.picture(start).astype(int), 2, 0)
    goal, ant = red > 2 * green + 50, (green > blue + 30) & (red > green)
    (goal_row, goal_column), (ant_row, ant_column) = (np.argwhere(x).mean(0) for x in (goal, ant))
    # The middle of the picture is (4, 4), and the ant starts at (0, 0).
    assert goal_row < 200 < 280 < ant_row
    assert ant_column < 280 < 360 < goal_column
