"""Finding official files in D4RL's and Minari's own caches, and downloading those not there."""

import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import pooch
from filelock import FileLock

from cl_orl.data.catalogue import D4rlFile, minari_root
from cl_orl.data.loading import naming
from cl_orl.data.readers import minari
from cl_orl.errors import UsageError

log = logging.getLogger(__name__)

D4RL_URLS = (
    "http://rail.eecs.berkeley.edu/datasets/offline_rl/{path}",
    "https://huggingface.co/datasets/imone/D4RL/resolve/main/{name}",  # a third party's mirror
)
MINARI_URLS = (
    "https://huggingface.co/datasets/farama-minari/{group}/resolve/main/{rest}/data/{name}",
)
TIMEOUT_SECONDS = 30.0


def d4rl_path(file: D4rlFile, data_dir: Path | None = None) -> tuple[Path, bool]:
    """Where the file is, once it has been fetched, and whether it is the published one."""
    cache = Path(os.environ.get("D4RL_DATASET_DIR") or "~/.d4rl/datasets").expanduser()
    for path in (folder / file.name for folder in (data_dir, cache) if folder):
        if path.is_file():
            published = not file.sha256 or pooch.file_hash(str(path)) == file.sha256
            if not published:
                log.warning(
                    "%s does not have the published checksum of %s, so results will not call it "
                    "official. Move it away to download the original.",
                    path,
                    file.id,
                )
            return path, published
    urls = [url.format(path=file.path, name=file.name) for url in D4RL_URLS]
    instead = ", or use --source generated" if file.quality else ""
    return _download(urls, cache / file.name, file.sha256 or None, instead), True


def minari_path(dataset_id: str, data_dir: Path | None = None) -> Path:
    """The dataset's folder, once it has been fetched."""
    for folder in (root / dataset_id for root in (data_dir, minari_root()) if root):
        if _is_whole(folder / "data"):
            return folder
    group, _, rest = dataset_id.partition("/")
    # The metadata comes last, since it is what marks a dataset as whole.
    for name in ("main_data.hdf5", "metadata.json"):
        urls = [url.format(group=group, rest=rest, name=name) for url in MINARI_URLS]
        instead = f", or run `minari download {dataset_id}`"
        _download(urls, folder / "data" / name, None, instead)
    return folder


def _is_whole(folder: Path) -> bool:
    """Whether a Minari dataset has its metadata, which old versions keep inside the data file."""
    with naming(folder):
        is_old = (folder / "main_data.hdf5").is_file() and "dataset_id" in minari.metadata(folder)
    return is_old or (folder / "metadata.json").is_file()


def _download(urls: Sequence[str], path: Path, sha256: str | None, instead: str) -> Path:
    """Try each address in turn. Only a whole file with the right checksum gets its name."""
    pooch.get_logger().setLevel(logging.ERROR)
    downloader = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(), chunk_size=2**20, timeout=TIMEOUT_SECONDS
    )
    failures = []
    for url in urls:
        log.info("Downloading %s", url)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_name(f".{path.name}.lock")):
                pooch.retrieve(url, sha256, path.name, path.parent, downloader=downloader)
        except ValueError:
            failures.append(f"{url} sent a file with the wrong checksum")
        except OSError as error:  # which includes every error of `requests`
            status = getattr(getattr(error, "response", None), "status_code", None)
            reason = f"HTTP {status}" if status else error.strerror or type(error).__name__
            failures.append(f"{url} failed ({reason})")
        else:
            return path
    raise UsageError(
        f"Cannot get {path.name}: {'; '.join(failures)}. Put it in {path.parent} yourself{instead}."
    )
