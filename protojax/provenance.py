"""What a run's results depend on, so that a workdir is never continued with something else."""

import hashlib
import inspect
import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

from protojax import __version__, config
from protojax.methods import METHODS
from protojax.models import MODELS

_PACKAGE = Path(__file__).resolve().parent
_PLUMBING = ("data", "errors.py", "paths.py", "ranges.py", "__init__.py")


def describe(checked: config.Checked, data_fingerprint: str) -> dict[str, Any]:
    fields = config.flatten(json.loads(json.dumps(checked.to_dict())))
    del fields["seeds"], fields["data.source"]  # Data may move; its contents are compared.
    model, files = MODELS[checked.model.name], dict[Path, str]()
    for code in (METHODS[checked.method.name].make, model.make, model.load_backbone):
        _collect(code, files)
    sources = {name: hashlib.sha256(path.read_bytes()).hexdigest() for path, name in files.items()}
    data = [checked.data.source, data_fingerprint]
    return {"config": fields, "data": data, "sources": sources, "release": __version__}


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    def changed(part: str) -> list[str]:
        return [k for k in {**old[part], **new[part]} if old[part].get(k) != new[part].get(k)]

    old = {**old, "config": config.as_stored(old["config"])}
    fields = changed("config")
    if names := [field for field in fields if field.endswith(".name")]:
        fields = names  # The rest of their sections follows from them.
    found = [f"{k} was {old['config'].get(k)!r}, now {new['config'].get(k)!r}" for k in fields]
    (old_source, old_data), (new_source, new_data) = old["data"], new["data"]
    if old_data != new_data and old_source != new_source:
        found.append(f"data.source was {old_source!r}, now {new_source!r}")
    elif old_data != new_data and "data.image_size" not in fields:
        found.append(f"the data in {new_source} has changed")
    edited = changed("sources")
    if old.get("release") != new["release"]:  # An upgrade is no edit, and the results record it.
        edited = [name for name in edited if not name.startswith(f"{_PACKAGE.name}/")]
    if not names:
        found += [f"the source file {name} has changed" for name in edited]
    return found


def _collect(code: Any, files: dict[Path, str], home: Path | None = None) -> None:
    """Adds the file that defines `code`, and what that imports from here or from beside it."""
    code = code.func if isinstance(code, partial) else code
    if inspect.isfunction(code):
        names = code.__globals__
    elif inspect.ismodule(code):
        names = vars(code)
    elif callable(code) and getattr(code, "__module__", None) in sys.modules:
        names = vars(sys.modules[code.__module__])
    else:
        return
    path = Path(names.get("__file__") or "").resolve()
    home = home or path.parent
    if path in files or not path.is_file():
        return
    if path.is_relative_to(_PACKAGE):
        if set(path.relative_to(_PACKAGE).parts) & set(_PLUMBING):
            return
        files[path] = path.relative_to(_PACKAGE.parent).as_posix()
    elif path.is_relative_to(home) and "site-packages" not in path.relative_to(home).parts:
        files[path] = path.relative_to(home).as_posix()
    else:
        return
    for value in list(names.values()):
        _collect(value, files, home)
