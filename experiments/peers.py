"""Time one PyTorch or Avalanche peer on random data, for benchmark.py.

    python peers.py '{"peer": "torch", "network": "resnet", "input_shape": [32, 32, 3],
                      "features": 256, "rows": 20, "steps": 50}'

Prints one JSON line: `step_ms` per training step and `predict_ms` per 1,000 inputs. This may run
under another interpreter than benchmark.py, so it imports neither jax nor protojax.
Needs `torch`, and `avalanche-lib` for the Avalanche peers.
"""

import contextlib
import copy
import json
import math
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

WARMUP = 5
Peer = tuple[float, Callable[[Tensor], object]]  # (milliseconds a step, predict)


@dataclass
class Case:
    """What to time. A peer ignores the fields that it has no use for."""

    peer: str
    input_shape: list[int]  # channels last, as in protojax
    method: str = ""
    network: str = "mlp"
    hidden: int = 400
    features: int | None = None  # None: no output layer; the ResNet gives its 2x2-pooled map
    classes: int = 10
    memory_size: int = 2000
    batch_size: int = 10
    rows: int = 20
    extra_forward: bool = False
    steps: int = 200

    def inputs(self, n: int) -> Tensor:
        """Random inputs in PyTorch's layout, channels first."""
        return torch.rand(n, self.input_shape[-1], *self.input_shape[:-1])


def conv_bn(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    """A basic residual block."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = conv_bn(inputs, outputs, 3, stride)
        self.second = conv_bn(outputs, outputs, 3)
        self.shortcut = nn.Identity() if stride == 1 else conv_bn(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu_()) + self.shortcut(x)).relu_()


def make_network(case: Case) -> nn.Sequential:
    layers: list[nn.Module]
    if case.network == "mlp":
        width = case.hidden
        layers = [nn.Flatten(), nn.Linear(math.prod(case.input_shape), width), nn.ReLU()]
        layers += [nn.Linear(width, width), nn.ReLU()]
    elif case.network == "resnet":
        width = 20
        layers = [conv_bn(case.input_shape[-1], width, 3), nn.ReLU(inplace=True)]
        for outputs, stride in ((20, 1), (40, 2), (80, 2), (160, 2)):
            layers += [Block(width, outputs, stride), Block(outputs, outputs, 1)]
            width = outputs
        layers += [nn.AdaptiveAvgPool2d(1 if case.features else 2), nn.Flatten()]
    else:
        raise ValueError(f"unknown network {case.network!r}: use 'mlp' or 'resnet'")
    if case.features:
        layers.append(nn.Linear(width, case.features))
    return nn.Sequential(*layers)


def bare_torch(case: Case) -> Peer:
    """The network's work alone, with no memory, prototypes or augmentation."""
    model = make_network(case)
    second = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    x = case.inputs(case.rows)

    def step() -> None:
        if case.extra_forward:
            with torch.no_grad():
                second(x)
        optimizer.zero_grad()
        # Unlike a squared error, this keeps the gradients away from slow subnormal numbers.
        model(x).mean().backward()
        optimizer.step()

    return mean_ms(step, case.steps), inference(model)


def avalanche_cope(case: Case) -> Peer:
    """One stream batch and as many exemplars a step, with all classes seen and a full memory."""
    from avalanche.benchmarks import benchmark_from_datasets
    from avalanche.benchmarks.scenarios.online import split_online_stream
    from avalanche.benchmarks.utils import AvalancheDataset, DataAttribute
    from avalanche.training import CoPE

    if not case.features:
        raise ValueError("avalanche_cope needs 'features', the width of the prototypes")

    def experiences(y: Tensor) -> Any:
        data = torch.utils.data.TensorDataset(case.inputs(len(y)), y)
        # The memory adds a task label to each exemplar, so stream rows need one to share a batch.
        tasks = DataAttribute([0] * len(y), "targets_task_labels", use_in_getitem=True)
        targets = DataAttribute(y.tolist(), "targets")
        dataset = AvalancheDataset([data], data_attributes=[targets, tasks])
        return benchmark_from_datasets(train=[dataset]).train_stream

    model = make_network(case)
    strategy = CoPE(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.005),
        criterion=nn.CrossEntropyLoss(),  # required, then replaced by the PPP loss
        mem_size=case.memory_size,
        n_classes=case.classes,
        p_size=case.features,
        train_mb_size=case.batch_size,
        evaluator=None,  # no metrics or logging
    )
    plugin = strategy.plugins[0]
    # The plugin takes one SGD step an experience and then offers all of it to the memory.
    strategy.train(experiences(torch.arange(case.memory_size) % case.classes)[0])
    # So each stream batch has to be an experience. Two classes, as in a task of a split stream,
    # is also the cheap case for its per-class loops.
    labels = torch.randint(2, ((WARMUP + case.steps) * case.batch_size,))
    # Without the task boundaries it would check the model and optimizer again on every batch.
    batches = split_online_stream(experiences(labels), case.batch_size, access_task_boundaries=True)
    stream = iter(list(batches))

    def step() -> None:
        # One call each: given a whole stream, its early stopping skips every other experience.
        strategy.train(next(stream), eval_streams=[])

    def predict(x: Tensor) -> Tensor:
        # `strategy.eval` would add a data loader and the loss.
        strategy.mb_output = inference(model)(x)
        plugin.after_eval_iteration(strategy)
        return strategy.mb_output

    return mean_ms(step, case.steps), predict


def avalanche_slda(case: Case) -> Peer:
    """Streaming LDA with a plastic covariance, on vectors."""
    from avalanche.training import StreamingLDA

    strategy = StreamingLDA(
        slda_model=nn.Identity(),
        criterion=nn.CrossEntropyLoss(),
        input_size=case.input_shape[0],
        num_classes=case.classes,
        evaluator=None,
    )
    x, y = case.inputs(case.batch_size), torch.randint(case.classes, (case.batch_size,))

    def step() -> None:
        # `fit` takes one row. `train` would also invert the covariance on every batch.
        for row, label in zip(x.split(1), y.split(1), strict=True):
            strategy.fit(row, label)

    return mean_ms(step, case.steps), strategy.predict


def avalanche(case: Case) -> Peer:
    """A baseline's steps within a later task: Avalanche's fastest mode.

    Its online mode would add the work of a task's start and end to every batch. That work, which
    for most of these methods includes updating the memory, is left out here.
    """
    from avalanche import training
    from avalanche.benchmarks import nc_benchmark
    from avalanche.core import SupervisedPlugin
    from avalanche.models import SCRModel
    from torchvision.transforms import v2

    class Timer(SupervisedPlugin):
        def before_training_epoch(self, strategy: Any, **_: Any) -> None:
            self.start, self.steps = time.perf_counter(), 0

        def after_training_iteration(self, strategy: Any, **_: Any) -> None:
            self.steps += 1
            self.step_ms = 1e3 * (time.perf_counter() - self.start) / self.steps

    model, size, rows = make_network(case), case.memory_size, case.batch_size
    trunk, head = model[:-1], model[-1]
    own: dict[str, Any] = {"model": model, "criterion": nn.CrossEntropyLoss()}
    replay = {**own, "mem_size": size}
    if case.method == "scr":
        width = head.in_features
        projection = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 128))
        model = SCRModel(feature_extractor=trunk, projection=projection)
    # One draw serves the whole batch, which is cheaper than the paper's draw for each image.
    view = [v2.RandomResizedCrop(case.input_shape[0], (0.2, 1)), v2.RandomHorizontalFlip()]
    view += [v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8), v2.RandomGrayscale(0.2)]
    kind, arguments = {
        "finetune": (training.Naive, own),
        "er": (training.Replay, replay),
        "er_ace": (training.ER_ACE, {**replay, "batch_size_mem": rows}),
        # The paper replays two batches, one for each of its terms.
        "derpp": (training.DER, {**replay, "batch_size_mem": 2 * rows}),
        "mir": (training.MIR, {**replay, "subsample": 50, "batch_size_mem": rows}),
        "gem": (training.GEM, {**own, "patterns_per_exp": size // 5}),
        "gss": (
            training.GSS_greedy,
            {**replay, "mem_strength": 10, "input_size": list(case.inputs(1).shape[1:])},
        ),
        "icarl": (
            training.ICaRL,
            {"feature_extractor": trunk, "classifier": head, "memory_size": size}
            | {"buffer_transform": None, "fixed_memory": True},
        ),
        "scr": (
            training.SCR,
            {"model": model, "mem_size": size, "augmentations": v2.Compose(view)},
        ),
    }[case.method]
    optimizer, timer = torch.optim.SGD(model.parameters(), lr=0.005), Timer()
    strategy = kind(
        **arguments, optimizer=optimizer, train_mb_size=rows, plugins=[timer], evaluator=None
    )

    # MIR replays only classes that the last task's last batch lacked, so it needs two tasks first.
    lengths = [size] * (2 if case.method == "mir" else 1) + [case.steps * rows]
    labels = torch.cat([2 * i + torch.arange(n) % 2 for i, n in enumerate(lengths)])
    data = torch.utils.data.TensorDataset(case.inputs(len(labels)), labels)
    data.targets = labels.tolist()
    tasks = nc_benchmark(data, data, len(lengths), task_labels=False, shuffle=False)
    for task in tasks.train_stream:
        strategy.train(task, eval_streams=[])
    return timer.step_ms, inference(nn.Sequential(trunk, head))


def inference(model: nn.Module) -> Callable[[Tensor], Tensor]:
    return lambda x: (model.eval() if model.training else model)(x)


PEERS = {
    "torch": bare_torch,
    "avalanche": avalanche,
    "avalanche_cope": avalanche_cope,
    "avalanche_slda": avalanche_slda,
}


def mean_ms(work: Callable[[], object], repeats: int) -> float:
    for _ in range(WARMUP):
        work()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return 1e3 * (time.perf_counter() - start) / repeats


def measure(case: Case) -> dict[str, float]:
    if case.peer not in PEERS:
        raise ValueError(f"unknown peer {case.peer!r}: use one of {', '.join(PEERS)}")
    torch.manual_seed(0)
    step_ms, predict = PEERS[case.peer](case)
    x = case.inputs(100)
    with torch.no_grad():
        return {"step_ms": step_ms, "predict_ms": 10 * mean_ms(lambda: predict(x), 10)}


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    # Keep stdout for the result, and swallow the warning that Avalanche forces on every step.
    with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings(record=True):
        result = measure(Case(**json.loads(sys.argv[1])))
    print(json.dumps(result))
