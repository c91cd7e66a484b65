import dataclasses
from pathlib import Path

import jax
import numpy as np
import pytest

from protojax import config, paths
from protojax.errors import UserError
from protojax.learner import Spec, tree_bytes
from protojax.methods import METHODS
from protojax.models import MODELS


@pytest.mark.parametrize("name", paths.presets())
def test_presets_are_named_for_their_method_and_data(name):
    preset = config.load(name)
    assert name.startswith(f"{preset.method.name}_{Path(preset.data.source).name}")


@pytest.mark.parametrize(("suffix", "megabytes"), [("", 80), ("_small", 8), ("_large", 600)])
def test_wisp_presets_keep_to_their_sizes(suffix, megabytes):
    checked = config.check(config.load(f"wisp_cifar100{suffix}"))
    init = checked.learner(Spec((32, 32, 3), np.uint8, 100)).init
    assert tree_bytes(jax.eval_shape(init, jax.random.key(0))) <= megabytes * 1e6


def test_switching_the_method_keeps_the_rest_and_takes_its_fields():
    switched = config.load("cope_cifar100", {"method.warmup_steps": 7, "method.name": "ppe"})
    assert (switched.method.warmup_steps, switched.method.temperature) == (7, 0.09)
    assert (switched.data.tasks, switched.memory_size, switched.model.name) == (20, 5000, "resnet")
    assert config.load("cope_cifar100", {"method.name": "wisp"}).model.name == "none"
    assert config.load("wisp_cifar100_dinov2", {"method.name": "cope"}).model.resolution == 168


def test_switching_keeps_the_iterations_but_not_the_rate():
    method = config.load("cope_cifar100", {"method.name": "mir", "method.candidates": 20}).method
    assert (method.iterations, method.learning_rate, method.candidates) == (5, 0.05, 20)


@pytest.mark.parametrize(
    ("shape", "name"), [((9, 9, 3), "resnet"), ((9, 9, 1), "mlp"), ((3,), "mlp")]
)
def test_a_method_that_lacks_a_network_gets_one(shape, name):
    checked = config.check(config.load("wisp_mnist", {"method.name": "er"}))
    assert checked.completed(shape, None).model.name == name


def test_values_as_people_write_them():
    overrides = {"seeds": np.arange(2), "data.iid": "true", "data.samples_per_task": [1, 2]}
    loaded = config.load("cope_digits", overrides)
    assert (loaded.seeds, loaded.data.iid, loaded.data.samples_per_task) == ((0, 1), True, (1, 2))
    assert config.load("cope_digits", {"seeds": 3}).seeds == (3,)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"method.learning_rat": 1}, "Did you mean 'method.learning_rate'"),
        ({"memory": 1}, "Did you mean 'memory_size'"),
        ({"metod.name": "ppe"}, "Did you mean 'method'"),
        ({"method.name": "zzz"}, "Choose from: cope"),
        ({"method": "ppe"}, "method is a section"),
        ({"method.learning_rate": -1}, "method.learning_rate=-1"),
        ({"method.learning_rate": "nan"}, "method.learning_rate='nan'"),
        ({"data.tasks": 2.5}, "data.tasks=2.5"),
        ({"data.batch_size": 2 * 10**9}, "<= 4096"),
        ({"data.tasks": 1j}, "data.tasks=1j"),
        ({"seeds": ()}, "seeds="),
        ({"seeds": (1, 1)}, "repeats a seed"),
        ({"method.name": "wisp", "model.name": "mlp"}, "wisp trains no network"),
    ],
)
def test_mistakes_are_named(overrides, message):
    with pytest.raises(UserError, match=message):
        config.load("cope_digits", overrides)


def test_a_mistyped_preset_gets_the_nearest_name():
    with pytest.raises(UserError, match="Did you mean 'cope_mnist'"):
        config.load("configs/cope_mnsit.py")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "from protojax.config import load\n"
            "def get_config(): load('cope_digits').method.lerning_rate = 1",
            "line 2.*lerning_rate.*learning_rate",
        ),
        ("method: {name: cope", "SyntaxError"),
        ("def get_config(): pass", "returns the config"),
        ("", "get_config"),
    ],
)
def test_a_broken_config_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(UserError, match=rf"mine\.py.*{message}"):
        config.load(tmp_path / "mine.py")


def test_every_field_is_documented():
    manual = (Path(__file__).parents[1] / "docs/configuration.md").read_text()
    modules = (*METHODS.values(), *MODELS.values())
    for kind in (config.RunSettings, config.DataSettings, *(m.settings for m in modules)):
        assert [f.name for f in dataclasses.fields(kind) if f"`{f.name}`" not in manual] == []
