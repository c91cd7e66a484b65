import errno
import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from protojax import config, paths, storage
from protojax.errors import UserError
from protojax.learner import Batch, Spec

BATCH = Batch(np.random.default_rng(0).random((8, 5), "f"), np.arange(8) % 2, np.ones(8, bool))


def trained(method):
    checked = config.check(config.load("cope_digits", {"method.name": method}))
    model = storage.Stored(checked, Spec((5,), np.float32, 2, 4), ("é", "=1+1"), None)
    learner = model.learner()
    state, _ = jax.jit(learner.step)(jax.jit(learner.init)(jax.random.key(0)), BATCH)
    return model._replace(state=state)


def scores(model):
    learner = model.learner()
    return jax.jit(lambda state: learner.predict(learner.prepare(state), BATCH.inputs))(model.state)


@pytest.mark.parametrize("method", ["cope", "ppe", "wisp"])
def test_a_model_comes_back_whole_and_only_cope_holds_samples(method, tmp_path):
    model, path = trained(method), tmp_path / "model.npz"
    storage.save(path, model)
    loaded = storage.load(path)
    assert (loaded.config, loaded.class_names) == (model.config, model.class_names)
    assert_allclose(scores(loaded), scores(model), atol=1e-5)
    assert any(row.tobytes() in path.read_bytes() for row in BATCH.inputs) == (method == "cope")


def test_damaged_and_newer_files_are_refused(tmp_path):
    path = tmp_path / "model.npz"
    storage.save(path, trained("wisp"))
    whole, arrays = path.read_bytes(), dict(np.load(path))
    for message, damaged in {
        "newer protojax": {**arrays, "header": json.dumps({"format_version": 99})},
        "has the shape": {**arrays, "state/moments/counts": np.zeros(9)},
        "state/": {"header": arrays["header"]},
    }.items():
        np.savez(path, **damaged)
        with pytest.raises(UserError, match=message):
            storage.load(path)
    path.write_bytes(whole[:-100])
    with pytest.raises(UserError, match="Cannot open"):
        storage.load(path)


def test_a_full_disk_is_named_and_leaves_the_old_file(tmp_path, monkeypatch):
    def fill(file, **arrays):
        file.write(b"new")
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "model.npz").write_text("old")
    monkeypatch.setattr(np, "savez", fill)
    with pytest.raises(UserError, match=r"model\.npz: No space left"):
        storage.save(path, trained("wisp"))
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_replacing_a_file_keeps_its_permissions_and_links(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    with paths.replacing(link) as file:
        file.write(b"new")
    assert (real.read_text(), real.stat().st_mode & 0o777, link.is_symlink()) == (
        "new",
        0o600,
        True,
    )
