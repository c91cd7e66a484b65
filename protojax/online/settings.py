"""The estimator's parameters as a config, and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from protojax import config
from protojax.errors import UserError
from protojax.methods import METHODS

_MEMORY_SIZE = 2000
_STREAM_FIELDS = ("data.batch_size", "data.tasks")


def to_config(
    method: str, model: str | None, image_size: int | None, settings: Mapping[str, Any], seed: int
) -> config.Checked:
    fields = {"seeds": seed, "data.image_size": image_size}
    if method in METHODS and METHODS[method].exemplars:
        fields["memory_size"] = _MEMORY_SIZE
    for name, value in config.flatten(settings).items():
        dotted = name if "." in name or name == "memory_size" else f"method.{name}"
        if dotted.endswith(".name") or (
            dotted.startswith("data.") and dotted not in _STREAM_FIELDS
        ):
            raise UserError(f"settings cannot hold {name}. See the estimator's own parameters.")
        if dotted.startswith("model.") and model is None:
            raise UserError(f"To set {name}, name the model too, as in model='mlp'.")
        fields[dotted] = value
    defaults = config.default(method=method, model=model or "none", source="")
    return config.check(config.override(defaults, fields))


def to_parameters(checked: config.Checked) -> dict[str, Any]:
    method, model = checked.method.name, checked.model.name
    defaults = config.flatten(to_config(method, model, None, {}, 0).to_dict())
    settings = {
        name: value
        for name, value in config.flatten(checked.to_dict()).items()
        if value != defaults[name]
        and name.startswith(("method.", "model.", "memory_size", *_STREAM_FIELDS))
    }
    return {
        "method": method,
        "model": None if model == "none" else model,
        "image_size": checked.data.image_size,
        "settings": settings or None,
        "random_state": checked.run.seeds[0],
    }


def conflicts(parameters: dict[str, Any], choices: dict[str, Any]) -> list[str]:
    """Those of a model's fields that the `choices` would change."""

    def fields(method: str, model: str, image_size: int, settings: Any, random_state: int) -> Any:
        return config.flatten(to_config(method, model, image_size, settings or {}, 0).to_dict())

    if named := [k for k in ("method", "model") if choices.get(k, parameters[k]) != parameters[k]]:
        return [f"{name}={parameters[name]}" for name in named]
    settings = {**(parameters["settings"] or {}), **choices.get("settings", {})}
    old, new = fields(**parameters), fields(**{**parameters, **choices, "settings": settings})
    return [f"{name}={value}" for name, value in old.items() if new[name] != value]


def with_checkpoint(checked: config.Checked, folder: str) -> config.Checked:
    """The same config, with the backbone's weights in another place."""
    if not hasattr(checked.model.settings, "checkpoint"):
        raise UserError("This model has no backbone.")
    moved = dataclasses.replace(checked.model.settings, checkpoint=folder)
    return dataclasses.replace(checked, model=config.Choice(checked.model.name, moved))
