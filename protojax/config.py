"""Configs: an editable `ConfigDict` for users, checked into frozen dataclasses for the code."""

import dataclasses
import re
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from ml_collections import ConfigDict

from protojax import paths
from protojax.data.scenario import Settings as DataSettings
from protojax.errors import UserError, unknown
from protojax.learner import Learner, Spec
from protojax.methods import METHODS
from protojax.models import MODELS
from protojax.ranges import Count, PositiveCount

T = TypeVar("T")

_TABLES = {"method": METHODS, "model": MODELS}


@dataclasses.dataclass(frozen=True)
class RunSettings:
    seeds: Annotated[tuple[Count, ...], msgspec.Meta(min_length=1)] = (0,)
    memory_size: Count = 0
    evaluate_every: PositiveCount | None = None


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

    def learner(self, spec: Spec) -> Learner:
        network = MODELS[self.model.name].make(self.model.settings)
        return METHODS[self.method.name].make(self.method.settings, network, spec)

    def splits_rows(self, spec: Spec) -> bool:
        """Whether a row takes enough work to repay splitting a batch over CPU cores."""
        return len(spec.input_shape) == 3 and self.model.name != "mlp"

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
        overrides: Values by dotted field name. A new `method.name` or `model.name` takes effect
            first, and resets that section to the new choice's defaults.
    """
    fields = check(_run_file(str(name))).to_dict()
    overrides = dict(overrides or {})
    for section in _TABLES:
        choice = overrides.get(f"{section}.name", fields[section]["name"])
        if choice != fields[section]["name"]:
            fields[section] = {"name": choice}
    if not _trains_network(fields["method"]["name"]) and "model.name" not in overrides:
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
    if _trains_network(method.name) and model.name == "none":
        raise UserError(f"{method.name} trains a network. Set model.name to mlp or resnet.")
    if not _trains_network(method.name) and model.name != "none":
        raise UserError(f"{method.name} trains no network. Set model.name to none.")
    return Checked(run, _convert(sections["data"], DataSettings, prefix="data."), method, model)


def _trains_network(method: object) -> bool:
    return getattr(METHODS.get(str(method)), "TRAINS_NETWORK", True)


def _choose(section: str, fields: Mapping[str, Any]) -> Choice:
    table, fields = _TABLES[section], dict(fields)
    name = str(fields.pop("name", None))
    if name not in table:
        raise unknown(section, name, table)
    return Choice(name, _convert(fields, table[name].Settings, prefix=f"{section}."))


def _convert(fields: Mapping[str, Any], kind: type[T], prefix: str) -> T:
    valid = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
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


def _run_file(name: str) -> ConfigDict | Mapping[str, Any]:
    presets = paths.presets()
    path = presets.get(name, Path(name))
    if not path.is_file():
        raise UserError(f"There is no file {name}. {unknown('preset', path.stem, presets)}")
    try:
        config = runpy.run_path(str(path)).get("get_config", lambda: None)()
    except Exception as error:  # The user's own code, so any error is theirs to mend.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = " ".join(str(error).split())
        raise UserError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {cause}") from None
    if not isinstance(config, ConfigDict | Mapping):
        raise UserError(f"{path} must be Python with a get_config() that returns the config.")
    return config
