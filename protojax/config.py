"""Configs: an editable `ConfigDict` for users, checked into frozen dataclasses for the code."""

import dataclasses
import re
import runpy
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from protojax import paths
from protojax.data.scenario import Settings as DataSettings
from protojax.errors import UserError, unknown
from protojax.learner import Learner, Spec
from protojax.methods import METHODS
from protojax.models import MODELS
from protojax.models.backbone import Backbone
from protojax.ranges import Count, PositiveCount

_TABLES: dict[str, Mapping[str, Any]] = {"method": METHODS, "model": MODELS}
_EARLIER = {"rar": {"method.operations": 1, "method.nearest_mean": False}}


@dataclasses.dataclass(frozen=True)
class RunSettings:
    seeds: Annotated[tuple[Count, ...], msgspec.Meta(min_length=1)] = (0,)
    memory_size: Count = 0
    evaluate_every: PositiveCount | None = None
    keep_models: bool = False


@dataclasses.dataclass(frozen=True)
class Choice:
    """A method or a model, with its own settings."""

    name: str
    settings: Any


@dataclasses.dataclass(frozen=True)
class Checked:
    """A config whose every field is known and in range."""

    run: RunSettings
    data: DataSettings
    method: Choice
    model: Choice

    def backbone(self) -> Backbone | None:
        load = MODELS[self.model.name].load_backbone
        return load(self.model.settings) if load else None

    def completed(self, input_shape: tuple[int, ...], backbone: Backbone | None) -> Checked:
        """With the backbone's weights pinned, or with a network if the method lacks one."""
        if backbone:
            return dataclasses.replace(self, model=Choice(self.model.name, backbone.settings))
        if self.model.name == "none" and METHODS[self.method.name].trains_network:
            name = "resnet" if input_shape[2:] == (3,) else "mlp"
            return dataclasses.replace(self, model=_choose("model", {"name": name}))
        return self

    def spec(self, input_shape: tuple[int, ...], dtype: np.dtype, num_classes: int) -> Spec:
        memory_size = self.run.memory_size if METHODS[self.method.name].exemplars else 0
        return Spec(input_shape, dtype, num_classes, memory_size, self.data.tasks)

    def learner(self, spec: Spec) -> Learner:
        method, make = METHODS[self.method.name], MODELS[self.model.name].make
        network = make(self.model.settings) if make and method.trains_network else None
        return method.make(self.method.settings, network, spec)

    def check_memory_size(self, classes: int) -> None:
        size = self.run.memory_size
        if METHODS[self.method.name].exemplars == "per_class" and 0 < size < classes:
            raise UserError(
                f"memory_size={size} cannot hold an exemplar for each of {classes} classes. "
                "Raise it."
            )

    def is_convolutional(self, spec: Spec) -> bool:
        """Whether a row takes enough work to repay splitting a batch over CPU cores."""
        return len(spec.input_shape) == 3 and self.model.name in ("resnet", "none")

    def to_dict(self) -> dict[str, Any]:
        return {
            **dataclasses.asdict(self.run),
            "data": dataclasses.asdict(self.data),
            "method": {"name": self.method.name, **dataclasses.asdict(self.method.settings)},
            "model": {"name": self.model.name, **dataclasses.asdict(self.model.settings)},
        }


def default(*, method: str, model: str, source: str) -> ConfigDict:
    """A locked config with every field at its default, for a preset to adjust."""
    fields = {
        "data": {"source": source},
        "method": {"name": method},
        "model": {"name": model},
    }
    return ConfigDict(check(fields).to_dict(), type_safe=False).lock()


def load(name: str | Path, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Opens a preset or a Python file that defines `get_config()`.

    Args:
        name: A preset's name, or a path.
        overrides: As for `override`.
    """
    presets = paths.presets()
    path = presets.get(str(name), Path(name))
    if not path.is_file():
        raise UserError(f"There is no file {name}. {unknown('preset', path.stem, presets)}")
    config = call_file(path, "get_config")
    if not isinstance(config, ConfigDict | Mapping):
        raise UserError(f"{path} must have a get_config() that returns the config.")
    return override(config, overrides or {})


def override(config: ConfigDict | Mapping[str, Any], overrides: Mapping[str, Any]) -> ConfigDict:
    """A copy with other values, given by dotted field name.

    A new `method.name` or `model.name` takes effect first. It resets that section to the new
    choice's defaults, except that a method keeps the `iterations`.
    """
    fields = check(config).to_dict()
    for section, table in _TABLES.items():
        old, name = fields[section], str(overrides.get(f"{section}.name", fields[section]["name"]))
        if name != old["name"]:
            fields[section] = {"name": name}
            if (
                "iterations" in old
                and name in table
                and "iterations" in _names(table[name].settings)
            ):
                fields[section]["iterations"] = old["iterations"]
    if "model.name" not in overrides and _idle(fields["method"]["name"], fields["model"]["name"]):
        fields["model"] = {"name": "none"}
    for dotted, value in overrides.items():
        section, _, field = dotted.partition(".")
        if not field:
            fields[section] = value
        elif isinstance(fields.get(section), dict):
            fields[section][field] = value
        else:
            raise unknown("config section", section, ["data", *_TABLES])
    return ConfigDict(check(fields).to_dict(), type_safe=False).lock()


def check(config: ConfigDict | Mapping[str, Any]) -> Checked:
    """Fills in defaults, and raises `UserError` for an unknown field or a bad value."""
    fields = config.to_dict() if isinstance(config, ConfigDict) else dict(config)
    sections = {name: fields.pop(name, {}) for name in ("data", *_TABLES)}
    for name, section in sections.items():
        if not isinstance(section, Mapping):
            raise UserError(f"{name} is a section. Set one of its fields, as in {name}.FIELD.")
    if isinstance(fields.get("seeds"), int):
        fields["seeds"] = (fields["seeds"],)
    run = _convert(fields, RunSettings, prefix="")
    if len(set(run.seeds)) < len(run.seeds):
        raise UserError(f"seeds={run.seeds} repeats a seed, which would count one run twice.")
    method, model = _choose("method", sections["method"]), _choose("model", sections["model"])
    if _idle(method.name, model.name):
        raise UserError(f"{method.name} trains no network. Set model.name to none or dinov2.")
    return Checked(run, _convert(sections["data"], DataSettings, prefix="data."), method, model)


def call_file(path: Path, function: str | None = None) -> Any:
    """Runs a user's Python file, which may import those beside it, and calls a function of it."""
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        defined = runpy.run_path(str(path))
        if function and function not in defined:
            raise NameError(f"it must define {function}()")
        return function and defined[function]()
    except Exception as error:  # The user's own code, so any error is theirs to mend.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = " ".join(str(error).split())
        raise UserError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {cause}") from None
    finally:
        sys.path.remove(folder)


def flatten(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A config's values by dotted field name."""
    return traverse_util.flatten_dict(dict(fields), sep=".")


def as_stored(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Completes a file's dotted fields with what its release did before it had the others."""
    return {"keep_models": False, **_EARLIER.get(fields["method.name"], {}), **fields}


def _idle(method: str, model: str) -> bool:
    """Whether the model is a network that the method would never train."""
    trainable = model in MODELS and MODELS[model].make and not MODELS[model].load_backbone
    return bool(trainable) and method in METHODS and not METHODS[method].trains_network


def _names(settings: type) -> list[str]:
    return [field.name for field in dataclasses.fields(settings)]


def _choose(section: str, fields: Mapping[str, Any]) -> Choice:
    table, fields = _TABLES[section], dict(fields)
    name = str(fields.pop("name", None))
    if name not in table:
        raise unknown(section, name, table)
    return Choice(name, _convert(fields, table[name].settings, prefix=f"{section}."))


def _convert[T](fields: Mapping[str, Any], kind: type[T], prefix: str) -> T:
    valid = _names(kind)
    for name in fields:
        if name not in valid:
            raise unknown("config field", prefix + name, [prefix + each for each in valid])
    try:
        plain = msgspec.to_builtins(fields, enc_hook=_plain)
        return msgspec.convert(plain, kind, strict=False)
    except msgspec.ValidationError as error:
        if found := re.fullmatch(r"(.*) - at `\$\.(\w+).*", str(error)):
            problem, name = found.groups()
            raise UserError(f"Bad value {prefix}{name}={fields[name]!r}. {problem}.") from None
        raise UserError(f"Bad config: {error}.") from None


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
