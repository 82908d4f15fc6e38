"""Rules that integrate a force or smooth a signal."""


def motion(
    x: list[float], step: float = 1, gravity: float = 0, stiffness: float = 0, damping: float = 0
) -> list[float]:
    """Return the position of a unit mass pushed by `x`; at each step the velocity changes first."""
    positions = []
    position = velocity = 0.0
    for force in x:
        velocity += step * (force - gravity - stiffness * position - damping * velocity)
        position += step * velocity
        positions.append(position)
    return positions


def magnetic_motion(a: list[int], b: list[int]) -> tuple[list[int], list[int]]:
    """Return the two coordinates of a charge pushed by `(a, b)` in a magnetic field."""
    across, along = [], []
    p = q = u = v = 0
    for force_a, force_b in zip(a, b, strict=True):
        u, v = u + force_a - v, v + force_b + u
        p, q = p + u, q + v
        across.append(p)
        along.append(q)
    return across, along


def moving_average(x: list[float], weight: float) -> list[float]:
    """Return the exponential moving average that gives `weight` to the newest input."""
    averages, average = [], 0.0
    for value in x:
        average = (1 - weight) * average + weight * value
        averages.append(average)
    return averages
