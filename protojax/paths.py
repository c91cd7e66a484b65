"""Where presets and caches live, and how a file is replaced."""

import contextlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import platformdirs


def presets() -> dict[str, Path]:
    """The shipped config files by name: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def cache() -> Path:
    """The folder for decoded data and compiled programs. It is safe to delete."""
    return Path(os.environ.get("PROTOJAX_CACHE_DIR") or platformdirs.user_cache_dir("protojax"))


def new_folder(parent: Path, name: str) -> Path:
    """Makes one that no other process has, with the time in its name."""
    parent.mkdir(parents=True, exist_ok=True)
    prefix = re.sub(r"\W+", "_", name)[:80] + time.strftime("-%Y%m%d-%H%M%S-")
    return parent / Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).name


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole, and keeps its permissions."""
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
