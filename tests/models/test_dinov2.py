import dataclasses
import json
import zlib

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

from protojax import OnlineClassifier, config, run
from protojax.errors import UserError
from protojax.models import dinov2

# The first entries of `pooler_output` from the `transformers` model, for `image(side)`.
EXPECTED = {
    (False, 12): [1.86002, -2.0332, -1.53035, -0.88358],
    (False, 8): [2.04382, -0.75508, -2.25364, -0.40669],
    (True, 8): [2.53142, 0.99785, 1.67108, -1.72447],
    ("small", 112): [0.68288, 0.5412, 0.91824, -1.31284],
}


def image(side):
    return (np.arange(side * side * 3) * 7 % 251).astype(np.uint8).reshape(1, side, side, 3)


def write_checkpoint(folder, swiglu=False, salt=0):
    """Random weights for 8 channels and 2 blocks, in the layout of the real ones."""
    attention = {f"attention.attention.{name}": (8, 8) for name in ("query", "key", "value")}
    inner = (
        {"weights_in": (48, 8), "weights_out": (8, 24)}
        if swiglu
        else {"fc1": (32, 8), "fc2": (8, 32)}
    )
    block = {**attention, "attention.output.dense": (8, 8), "norm1": (8,), "norm2": (8,)}
    block |= {f"mlp.{name}": shape for name, shape in inner.items()}
    layers = {f"encoder.layer.{i}.{name}": shape for i in range(2) for name, shape in block.items()}
    layers |= {"embeddings.patch_embeddings.projection": (8, 3, 2, 2), "layernorm": (8,)}
    shapes = {
        **{f"{name}.weight": shape for name, shape in layers.items()},
        **{f"{name}.bias": shape[:1] for name, shape in layers.items()},
        **{f"encoder.layer.{i}.layer_scale{j}.lambda1": (8,) for i in (0, 1) for j in (1, 2)},
        "embeddings.cls_token": (1, 1, 8),
        "embeddings.mask_token": (1, 8),
        "embeddings.position_embeddings": (1, 37, 8),
    }
    weights = {
        name: np.random.default_rng(zlib.crc32(name.encode()) + salt).normal(size=shape).astype("f")
        for name, shape in shapes.items()
    }
    folder.mkdir(exist_ok=True)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 2}
    description = {"model_type": "dinov2", "image_size": 12, "use_swiglu_ffn": swiglu, **sizes}
    (folder / "config.json").write_text(json.dumps(description))
    return str(folder)


@pytest.mark.parametrize(("swiglu", "side"), [(False, 12), (False, 8), (True, 8)])
def test_random_weights_match_transformers(swiglu, side, tmp_path):
    backbone = dinov2.load(
        dinov2.Settings(checkpoint=write_checkpoint(tmp_path, swiglu), resolution=side)
    )
    assert_allclose(backbone.embed(image(side))[0, :4], EXPECTED[swiglu, side], atol=1e-3)


def test_the_published_weights_match_transformers():
    try:
        backbone = dinov2.load(dinov2.Settings(resolution=112))
    except UserError as error:
        pytest.skip(str(error))
    assert_allclose(backbone.embed(image(112))[0, :4], EXPECTED["small", 112], atol=1e-3)
    assert len(backbone.settings.revision) == 40


@pytest.mark.parametrize("method", ["wisp", "cope"])
def test_a_run_embeds_each_image_that_it_uses_once(method, tmp_path, monkeypatch, digits):
    monkeypatch.setenv("PROTOJAX_CACHE_DIR", str(tmp_path / "cache"))
    features, rows = dinov2._features, []
    monkeypatch.setattr(
        dinov2, "_features", lambda *args: rows.append(len(args[2])) or features(*args)
    )
    fields = {
        "method.name": method,
        "model.name": "dinov2",
        "model.checkpoint": write_checkpoint(tmp_path / "weights"),
        "model.resolution": 8,
        "data.samples_per_task": 40,
        "seeds": (0, 1),
    }
    results = run(config.load("cope_digits", fields), tmp_path / "first")
    assert 200 + 360 < sum(rows) < 400 + 360 + 8
    rows.clear()
    run(config.load("cope_digits", fields), tmp_path / "second")
    assert rows == []
    for path in (tmp_path / "cache").rglob("features"):
        path.write_bytes(path.read_bytes()[:999])
    again = run(config.load("cope_digits", fields), tmp_path / "after_damage")
    assert again["final_accuracy"] == pytest.approx(results["final_accuracy"], abs=0.01)
    accuracy = OnlineClassifier.load(tmp_path / "first").score(*digits.test)
    assert accuracy == pytest.approx(results["final_accuracy"][0], abs=0.005)


def test_a_model_refuses_other_weights_and_finds_moved_ones(tmp_path, digits, cli, photos):
    settings = {"model.checkpoint": write_checkpoint(tmp_path / "a"), "model.resolution": 8}
    model = OnlineClassifier(model="dinov2", settings=settings).fit(*digits.test)
    expected = model.predict(digits.test.inputs)
    model.save(tmp_path / "model")
    (tmp_path / "a").rename(tmp_path / "b")
    write_checkpoint(tmp_path / "a", salt=1)
    dinov2.load.cache_clear()
    with pytest.raises(UserError, match="differ from"):
        OnlineClassifier.load(tmp_path / "model").predict(digits.test.inputs)
    moved = OnlineClassifier.load(tmp_path / "model", checkpoint=tmp_path / "b")
    assert moved.predict(digits.test.inputs).tolist() == expected.tolist()
    photos(tmp_path / "new", {"11": 1}, count=2)
    for command in ("learn", "predict"):
        dinov2.load.cache_clear()
        assert cli(command, "model", "new", "--checkpoint=b")[0] == 0


def test_mistakes_are_named(tmp_path):
    settings = dinov2.Settings(checkpoint=write_checkpoint(tmp_path), resolution=7)
    with pytest.raises(UserError, match="multiple of the patch size"):
        dinov2.load(settings)
    with pytest.raises(UserError, match="is no folder"):
        dinov2.load(dataclasses.replace(settings, checkpoint=str(tmp_path / "absent")))
    (tmp_path / "model.safetensors").write_text("cut")
    with pytest.raises(UserError, match="as a DINOv2 checkpoint"):
        dinov2.load(settings)
