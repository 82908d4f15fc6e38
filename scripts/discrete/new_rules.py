"""Twenty model-written rules that are not among the built-in tasks, to measure how the defaults do on new ones.

They reach `train-discrete` only as tables. Each gives one output from the present step, and 0 stands before the start.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Past = Callable[[int], float]  # past(k) is the value k steps ago.


@dataclass(frozen=True)
class Rule:
    inputs: dict[str, tuple[float, float]]  # Ranges with both ends included; floats draw reals.
    step: Callable[..., float]  # Takes a Past for each input, then one for the output, then the step's number.

    def draw(self, rng: np.random.Generator, length: int) -> list[list[float]]:
        return [
            (
                rng.integers(low, int(high) + 1, length) if isinstance(low, int) else rng.uniform(low, high, length)
            ).tolist()
            for low, high in self.inputs.values()
        ]

    def apply(self, columns: list[list[float]]) -> list[float]:
        outputs: list[float] = []
        for t in range(len(columns[0])):
            outputs.append(1 * self.step(*(_past(values, t) for values in (*columns, outputs)), t))
        return outputs


def _past(values: list[float], t: int) -> Past:
    return lambda k: values[t - k] if k <= t else 0


BIT, DIGIT, REAL = (0, 1), (0, 9), (-1.0, 1.0)

RULES = {
    "weighted_lags": Rule({"x": (0, 50)}, lambda x, y, t: 3 * x(0) - 2 * x(2) + x(6)),
    "second_difference": Rule({"x": (-40, 40)}, lambda x, y, t: x(0) - 2 * x(1) + x(2)),
    "alternating_sum": Rule({"x": (0, 30)}, lambda x, y, t: x(0) - y(1)),
    "two_pole_filter": Rule({"x": REAL}, lambda x, y, t: 1.1 * y(1) - 0.45 * y(2) + 0.35 * x(1)),
    "running_dot": Rule({"a": (-5, 5), "b": (-5, 5)}, lambda a, b, y, t: y(1) + a(0) * b(0)),
    "leaky_energy": Rule({"x": REAL}, lambda x, y, t: 0.9 * y(1) + 0.1 * x(0) ** 2),
    "range_last3": Rule({"x": (0, 60)}, lambda x, y, t: max(x(0), x(1), x(2)) - min(x(0), x(1), x(2))),
    "path_length": Rule({"x": (0, 20)}, lambda x, y, t: y(1) + abs(x(0) - x(1))),
    "queue_length": Rule({"a": (0, 5), "b": (0, 6)}, lambda a, b, y, t: max(y(1) + a(0) - b(0), 0)),
    "count_rises": Rule({"x": (0, 15)}, lambda x, y, t: y(1) + (x(0) > x(1))),
    "local_peak": Rule({"x": DIGIT}, lambda x, y, t: x(1) > x(0) and x(1) > x(2)),
    "sample_and_hold": Rule({"a": (0, 40), "b": BIT}, lambda a, b, y, t: a(0) if b(0) else y(1)),
    "steps_since_zero": Rule({"x": (0, 3)}, lambda x, y, t: y(1) + 1 if x(0) else 0),
    "majority_last5": Rule({"x": BIT}, lambda x, y, t: sum(x(k) for k in range(5)) >= 3),
    "detect_1101": Rule({"x": BIT}, lambda x, y, t: (x(3), x(2), x(1), x(0)) == (1, 1, 0, 1)),
    "scrambler": Rule({"x": BIT}, lambda x, y, t: (x(0) + y(2) + y(3)) % 2),
    "horner_mod11": Rule({"x": DIGIT}, lambda x, y, t: (3 * y(1) + x(0)) % 11),
    "base5_subtraction": Rule({"a": (0, 4), "b": (0, 4)}, lambda a, b, y, t: (a(0) - b(0) - (y(1) > a(1) - b(1))) % 5),
    "is_prime": Rule({"x": (0, 30)}, lambda x, y, t: x(0) in (2, 3, 5, 7, 11, 13, 17, 19, 23, 29)),
    "above_running_mean": Rule({"x": DIGIT}, lambda x, y, t: x(0) * (t + 1) > sum(x(k) for k in range(t + 1))),
}
