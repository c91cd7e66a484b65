"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import statistics
import sys
from typing import Any

from tqdm import tqdm


class Progress:
    def __init__(self, total_steps: int) -> None:
        self._bar = tqdm(total=total_steps, unit="step", disable=None, leave=False, smoothing=0.05)
        self._steps: dict[int, int] = {}
        self._accuracies: dict[int, float] = {}

    def update(self, event: dict[str, Any]) -> None:
        seed, step = event["seed"], event["step"]
        if seed not in self._steps:
            self._accuracies.clear()  # A new group has started.
        self._bar.update(step - self._steps.get(seed, 0))
        self._steps[seed] = step
        if event["event"] != "evaluate":
            return
        self._accuracies[seed] = event["accuracy"]
        if self._bar.disable:
            position = f"seed {seed}, task {event['task'] + 1}, step {step}"
            print(f"{position}: accuracy {event['accuracy']:.2%}", file=sys.stderr)
        else:
            self._bar.set_postfix_str(f"accuracy {statistics.fmean(self._accuracies.values()):.1%}")

    def close(self) -> None:
        self._bar.close()
