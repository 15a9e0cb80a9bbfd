"""Encoding pictures as a video, with FFmpeg."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from cl_orl.errors import UsageError
from cl_orl.evaluation.outputs import output

if TYPE_CHECKING:
    from cl_orl.envs.base import Array

VIDEO_FORMATS = {
    # Players want 4:2:0 colour, which needs even sides.
    ".mp4": "-f mp4 -vcodec libx264 -pix_fmt yuv420p -vf pad=ceil(iw/2)*2:ceil(ih/2)*2",
    ".gif": "-f gif -vf split[a][b];[a]palettegen[colours];[b][colours]paletteuse",
}


@contextmanager
def video_writer(path: Path, per_second: float) -> Iterator[Callable[["Array"], None]]:
    """Yields a function that adds a picture. They all have the first one's size."""
    try:
        from imageio_ffmpeg import get_ffmpeg_exe
    except ImportError:
        raise UsageError("A video needs FFmpeg. Install cl-orl with its extra `video`.") from None
    with output(path) as scratch, ExitStack() as stack:
        pipe: IO[bytes] | None = None

        def add(picture: "Array") -> None:
            nonlocal pipe
            if pipe is None:
                height, width, _ = picture.shape
                source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {per_second} -i -"
                options = f"-y -loglevel error {source} {VIDEO_FORMATS[path.suffix]}".split()
                pipe = stack.enter_context(_fed([get_ffmpeg_exe(), *options, f"file:{scratch}"]))
            pipe.write(picture.tobytes())

        yield add


@contextmanager
def _fed(command: list[str]) -> Iterator[IO[bytes]]:
    """The input of a process that must succeed. If it fails, it says why on standard error."""
    process = subprocess.Popen(command, stdin=subprocess.PIPE)
    assert process.stdin is not None
    with suppress(BrokenPipeError), process:
        yield process.stdin
    if process.wait() != 0:
        raise OSError("FFmpeg failed")
