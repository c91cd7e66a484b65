import json
import os
import subprocess
import sys
from pathlib import Path

import hypothesis
import jax
import pytest

from protojax.data import sources

jax.config.update("jax_num_cpu_devices", 2)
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
