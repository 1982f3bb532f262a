"""Run `hubel.train`, and print the time spent in its training loop as JSON.

`loop_seconds` includes the validation after each epoch. `steps_per_second` is that of the last run
of gradient descent, without the first quarter of its steps, which is the warmup.
"""

import json
import time
from pathlib import Path
from typing import override

from common import create_parser, create_temporary_directory

import hubel


class LoopTimer(hubel.Callback):
    """Records host times. It never waits for the device, which would slow the loop down."""

    def __init__(self) -> None:
        self.loop_seconds = 0.0
        self.start_time = 0.0
        self.step_end_times: list[float] = []

    @override
    def handle_train_begin(self, state: hubel.TrainerState) -> None:
        self.step_end_times.clear()
        self.start_time = time.perf_counter()

    @override
    def handle_step_end(self, state: hubel.TrainerState) -> None:
        self.step_end_times.append(time.perf_counter())

    @override
    def handle_train_end(self, state: hubel.TrainerState) -> None:
        self.loop_seconds += time.perf_counter() - self.start_time


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("options", type=json.loads, help="keyword arguments, as a JSON object")
    arguments = parser.parse_args()
    timer = LoopTimer()
    with create_temporary_directory() as directory:
        hubel.train(arguments.dataset, directory / "model", callbacks=[timer], **arguments.options)
    end_times = timer.step_end_times[len(timer.step_end_times) // 4 :]
    if len(end_times) < 2:
        parser.error(f"options={arguments.options} gave fewer than two steps of gradient descent.")
    steps_per_second = (len(end_times) - 1) / (end_times[-1] - end_times[0])
    print(json.dumps({"loop_seconds": timer.loop_seconds, "steps_per_second": steps_per_second}))


if __name__ == "__main__":
    main()
