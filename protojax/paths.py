"""Where presets and caches live."""

import os
from pathlib import Path

import platformdirs


def presets() -> dict[str, Path]:
    """The shipped config files by name: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def cache() -> Path:
    """The folder for decoded data and compiled programs. It is safe to delete."""
    return Path(os.environ.get("PROTOJAX_CACHE_DIR") or platformdirs.user_cache_dir("protojax"))
