import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import hypothesis
import jax
import pytest
from PIL import Image

from protojax import main
from protojax.data import sources

gc.set_threshold(50_000)
jax.config.update("jax_num_cpu_devices", 2)
os.environ["JAX_NUM_CPU_DEVICES"] = "2"  # For the commands that tests start.
# Tests spend their time compiling, not running.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
)
hypothesis.settings.register_profile(
    "quick", derandomize=True, max_examples=20, deadline=None, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests leave the user's cache alone, and compile each program once."""
    folder = tmp_path_factory.mktemp("cache")
    os.environ["PROTOJAX_CACHE_DIR"] = str(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder / "tests"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="session")
def reference():
    """Float64 results of the authors' code on random inputs."""
    return json.loads(Path(__file__).with_name("reference_values.json").read_text())


@pytest.fixture(scope="session")
def digits():
    return sources.load("digits")


@pytest.fixture
def python(tmp_path):
    """Runs a fresh interpreter in an empty folder."""

    def run(*arguments, **environment):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env={**os.environ, **environment},
        )

    return run


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, and returns its status and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(main, "configure_jax", lambda devices=None: None)
    return lambda *arguments: (main.main([str(each) for each in arguments]), capsys.readouterr())


@pytest.fixture
def photos(digits):
    """Writes digits as `root/<name>/<row>.png`, given a digit for each name."""

    def write(root, classes, split=digits.train, count=25):
        for name, digit in classes.items():
            (root / name).mkdir(parents=True)
            for row, image in enumerate(split.inputs[split.labels == digit][:count]):
                Image.fromarray(image[..., 0]).save(root / name / f"{row}.png")
        return root

    return write
