"""Model-written piecewise-linear recurrences on real numbers. Each was written down before it was tried."""

from scripts.discrete.new_rules import REAL, Rule

UNIT = (0.0, 1.0)


def _clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


RULES = {
    "envelope": Rule({"x": REAL}, lambda x, y, t: max(x(0), 0.9 * y(1))),
    "reservoir": Rule({"a": UNIT, "b": UNIT}, lambda a, b, y, t: _clamp(y(1) + a(0) - b(0), 0, 2)),
    "attack_release": Rule({"x": REAL}, lambda x, y, t: y(1) + 0.5 * max(x(0) - y(1), 0) - 0.1 * max(y(1) - x(0), 0)),
    "slew_limiter": Rule({"x": REAL}, lambda x, y, t: y(1) + _clamp(x(0) - y(1), -0.3, 0.3)),
    "average_gain": Rule({"x": (50.0, 60.0)}, lambda x, y, t: (8 * y(1) + max(x(0) - x(1), 0)) / 9),
    "degree_days": Rule(
        {"x": (0.0, 35.0)}, lambda x, y, t: 0.7 * y(1) + 0.3 * max(18 - x(0), 0) + 0.2 * max(x(0) - 24, 0)
    ),
    "late_spread": Rule(
        {"a": REAL, "b": REAL}, lambda a, b, y, t: 0.85 * y(1) + 0.1 * abs(a(0) - b(3)) + 0.05 * max(b(0) - a(0), 0)
    ),
    "uneven_hinges": Rule(
        {"a": REAL, "b": REAL},
        lambda a, b, y, t: 0.5 * y(1) + max(0.7 * a(0) - 0.4 * b(1), 0) - max(0.3 * a(0) + 0.9 * b(0) - 0.2, 0),
    ),
    "trailing_stop": Rule({"a": UNIT, "b": UNIT}, lambda a, b, y, t: max(y(1) - 0.1, a(0) - 0.5 * b(0))),
    "largest_of_three": Rule({"a": REAL, "b": REAL}, lambda a, b, y, t: 0.8 * y(1) + 0.2 * max(a(0), b(0), a(1))),
    # Like the last, these equal no sum of ReLUs, so a sub-MLP only comes close to them.
    "widest_gap": Rule({"a": REAL, "b": REAL}, lambda a, b, y, t: 0.9 * y(1) + 0.1 * max(a(0) - b(0), b(0) - a(1), 0)),
    "tightest_limit": Rule({"a": UNIT, "b": UNIT}, lambda a, b, y, t: min(y(1) + 0.2, 2 * a(0), a(0) + b(0))),
}
