"""Times each method's step, prediction and whole run, beside peers from PyPI.

    python experiments/benchmark.py [--peer-python PATH] [--seeds N] [--only REGEX] [--no-runs]

Steps and predictions are timed on random data. Whole runs read real data through TFDS.
docs/performance.md explains the columns.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from protojax import config
from protojax.learner import Batch
from protojax.linalg import dot
from protojax.main import configure_jax
from protojax.training import placement, programs

MNIST, CIFAR = (28, 28, 1), (32, 32, 3)
ROWS = 10
REPEATS = 5


class Case(NamedTuple):
    preset: str
    overrides: dict[str, Any]
    input_shape: tuple[int, ...]
    classes: int
    steps: int  # Per timing.
    passes: int  # Forward passes' worth of work per stream sample; a backward pass counts as two.
    peers: tuple[str, ...] = ()
    run: dict[str, Any] | None = None  # More overrides, for the whole run. None: not run.
    age: int = 0  # Steps taken before the timing.
    labels: int = 10  # How many classes the stream has reached.


SHORT = {"data.samples_per_task": 200, "data.test_samples_per_task": 100}
BOTH = ("torch", "avalanche_cope")
IN_AVALANCHE = ("finetune", "er", "er_ace", "derpp", "mir", "gem", "gss", "icarl", "scr")
# Their passes. Those of gem, gss and icarl depend on the memory and the task.
BASELINES = {"finetune": 3, "er": 6, "cope_ce": 6, "er_ace": 6, "derpp": 9, "mir": 19, "pcr": 12}
BASELINES |= {"pass": 17, "dvc": 38, "rar": 60, "scr": 66, "gem": 0, "gss": 0, "icarl": 0}
CASES = {
    "cope, MLP": Case("cope_mnist", {}, MNIST, 10, 100, 6, BOTH, {}, age=200),
    "cope, ResNet": Case("cope_cifar10", {}, CIFAR, 10, 20, 6, BOTH, SHORT),
    "ppe, MLP": Case("cope_mnist", {"method.name": "ppe"}, MNIST, 10, 100, 16, ("torch",), {}),
    "ppe, ResNet": Case("ppe_cifar100", {}, CIFAR, 100, 10, 16, ("torch",), SHORT),
    "wisp, 768-wide vectors": Case("wisp_cifar100", {}, (768,), 100, 100, 0, ("avalanche_slda",)),
    "wisp, 8 MB": Case("wisp_cifar100_small", {}, CIFAR, 100, 50, 1, (), SHORT),
    "wisp, 80 MB": Case("wisp_cifar100", {}, CIFAR, 100, 50, 1, (), SHORT),
    **{
        f"cope, memory {size}, step {age}": Case(
            "cope_mnist", {"memory_size": size}, MNIST, 10, 100, 6, age=age
        )
        for size, age in [(500, 50), (500, 5000), (50_000, 5000)]
    },
    **{
        f"{name}, {network}": Case(
            preset,
            {"method.name": name, "method.learning_rate": 0.005, "memory_size": size},
            shape,
            10,
            steps,
            passes,
            peers=("avalanche",) if name in IN_AVALANCHE else (),
            age=size // ROWS,
            labels=5 if name == "icarl" else 10,  # Its step grows with them, so take half.
        )
        for network, preset, shape, size, steps in [
            ("MLP", "cope_mnist", MNIST, 2000, 100),
            ("ResNet", "cope_cifar10", CIFAR, 200, 4),
        ]
        for name, passes in BASELINES.items()
    },
}


def seconds(work: Callable[[], Any]) -> float:
    """The median of a few timings, after one that is discarded."""
    times = []
    for _ in range(REPEATS + 1):
        start = time.perf_counter()
        jax.block_until_ready(work())
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def peak_flops() -> float:
    """Float32 matrix products on every device at once."""
    where, size = placement.choose(jax.local_device_count(), splits_rows=False), 2048
    x = jax.device_put(np.ones((where.width, size, size), np.float32), where.sharding)
    square = jax.jit(where.map(lambda x: dot(x, x)))
    return where.width * 2 * size**3 / min(seconds(lambda: square(x)) for _ in range(3))


def time_ours(case: Case, checked: config.Checked, seeds: int) -> dict[str, float]:
    dtype = np.uint8 if len(case.input_shape) == 3 else np.float32
    spec = checked.spec(case.input_shape, np.dtype(dtype), case.classes)
    learner = checked.learner(spec)
    where = placement.choose(seeds, splits_rows=checked.is_convolutional(spec))
    compiled = programs.build(learner, spec, (100, ROWS), where, lockstep=True)
    width, rng = compiled.placement.width, np.random.default_rng(0)

    def chunk(steps: int, rows: int) -> Batch:
        shape = (width, steps, rows)
        inputs = rng.integers(0, 256, shape + case.input_shape).astype(dtype)
        return Batch(inputs, rng.integers(0, case.labels, shape, np.int32), np.ones(shape, bool))

    batches, state = chunk(*compiled.shapes.train), compiled.init(np.arange(width, dtype=np.int32))

    def train(steps: int) -> Any:
        nonlocal state
        for done in range(0, steps, most := compiled.shapes.train[0]):
            state, _ = compiled.train(state, batches, np.full(width, min(most, steps - done), "i"))
        return state

    train(max(case.age, 1))
    if compiled.end_task:  # Most of a run comes after the first task.
        state, _ = compiled.end_task(state, Batch(*(x[:, 0] for x in batches)))
    step = seconds(lambda: train(case.steps)) / case.steps / width

    model, inputs = compiled.prepare(state), chunk(*compiled.shapes.test).inputs
    count = np.full(width, inputs.shape[1], np.int32)
    predict = seconds(lambda: compiled.classify(model, inputs, count)) / np.prod(inputs.shape[:3])

    one_model = jax.eval_shape(lambda: learner.prepare(learner.init(jax.random.key(0))))
    embed = jax.jit(learner.embed).lower(one_model, spec.blank_inputs(1))
    forward = (embed.compile().cost_analysis() or {}).get("flops", 0)
    covariance = embed.out_info.shape[1] ** 2 if checked.method.name == "wisp" else 0
    return {
        "step_ms": 1e3 * step,
        "predict_ms": 1e6 * predict,
        "step_flops": ROWS * (case.passes * forward + covariance) / step,
    }


def time_peer(python: str, peer: str, case: Case, checked: config.Checked) -> dict[str, float]:
    is_ppe = checked.method.name == "ppe"
    features = getattr(checked.model.settings, "features", None)
    request = {
        "peer": peer,
        "method": checked.method.name,
        "input_shape": case.input_shape,
        "network": checked.model.name,
        "features": case.classes if peer == "avalanche" else features,
        "classes": case.classes,
        "memory_size": checked.run.memory_size,
        "rows": ROWS * (4 if is_ppe else 2),
        "extra_forward": is_ppe,
        "steps": 3 * case.steps,
    }
    return json.loads(call(python, Path(__file__).with_name("peers.py"), json.dumps(request)))


def time_runs(case: Case, seeds: int) -> list[float]:
    """The command's wall time with nothing compiled, and again with a warm cache."""
    overrides = {**case.overrides, **(case.run or {}), "seeds": tuple(range(seeds))}
    flags = [f"--config.{field}={value}" for field, value in overrides.items()]
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("cold", "warm"):
            start, where = time.perf_counter(), f"--workdir={scratch}/{name}"
            command = sys.executable, "-m", "protojax.main", f"--config={case.preset}", where
            call(*command, *flags, JAX_COMPILATION_CACHE_DIR=f"{scratch}/compiled")
            times.append(time.perf_counter() - start)
    return times


def call(*command: str | Path, **environment: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--peer-python", help="an interpreter with torch and avalanche-lib")
    parser.add_argument("--seeds", type=int, default=1, help="side by side; times are per seed")
    parser.add_argument("--only", default="", help="run the cases whose name has this pattern")
    parser.add_argument("--no-runs", action="store_true", help="skip the whole runs")
    flags = parser.parse_args()

    configure_jax()
    peak = peak_flops()
    print(f"Peak: {peak / 1e9:.0f} GFLOP/s on {jax.devices()}\n")
    print("| case | step, ms | of peak | predict 1,000, ms | run: cold, warm, s | peers |")
    print("|---|---|---|---|---|---|")
    for name, case in CASES.items():
        if not re.search(flags.only, name):
            continue
        checked = config.check(config.load(case.preset, case.overrides))
        ours, peers = time_ours(case, checked, flags.seeds), []
        for peer in case.peers if flags.peer_python else ():
            theirs = time_peer(flags.peer_python, peer, case, checked)
            step, predict = (theirs[key] / ours[key] for key in ("step_ms", "predict_ms"))
            peers.append(f"{peer}: step {step:.1f}×, predict {predict:.1f}×")
        runs = [] if flags.no_runs or case.run is None else time_runs(case, flags.seeds)
        cells = [
            name,
            f"{ours['step_ms']:.3g}",
            f"{ours['step_flops'] / peak:.0%}" if ours["step_flops"] else "",
            f"{ours['predict_ms']:.3g}",
            ", ".join(f"{each:.1f}" for each in runs),
            "; ".join(peers),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
