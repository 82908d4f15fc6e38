"""Skewed inputs, and small changes to an input. They know no task, so a domain must say which of them are valid."""

from random import Random
from typing import Any

from w2c.check.domains import Domain, Steps


def skewed(steps: Steps, domain: Domain, random: Random) -> Steps:
    """Return an input like `steps` that random draws seldom give: with near ties, long runs or extreme symbols."""
    symbols, count = domain.symbols, sum(step in domain.rank for step in steps)
    if not count:
        return steps
    kind = random.randrange(4)
    if kind == 0 and count <= len(symbols):  # Different symbols, from both ends or around one wide gap.
        spread = random.choice([count, random.randint(count, len(symbols))])
        low = random.randint(0, spread)
        new = random.sample([*symbols[:low], *symbols[len(symbols) - spread + low :]], count)
    elif kind == 1:  # One symbol, but for a few.
        new = [_any_symbol(domain, random)] * count
        for _ in range(random.randrange(3)):
            new[random.choice([0, -1, random.randrange(count)])] = _any_symbol(domain, random)
    else:  # A few symbols, about equally often.
        few = random.sample(symbols, min(len(symbols), random.choice([2, 2, 3, random.randint(2, 2 + count // 2)])))
        new = [few[index % len(few)] for index in range(count)]
    order = random.randrange(4)
    if order < 2:
        new.sort(key=domain.rank.__getitem__, reverse=bool(order))
    elif order == 2:
        random.shuffle(new)
    filling = iter(new)
    return tuple(next(filling) if step in domain.rank else step for step in steps)


def mutated(steps: Steps, domain: Domain, random: Random) -> Steps:
    """Return `steps` with one change."""
    new, (one, other) = list(steps), (random.randrange(len(steps)) for _ in range(2))
    symbol = _another_symbol(steps[one], steps, domain, random)
    match random.randrange(9):
        case 0 | 1:
            new[one] = symbol
        case 2:
            new[one], new[other] = new[other], new[one]
        case 3:
            new.insert(random.choice([0, other, len(new)]), new.pop(one))
        case 4 | 5:  # Two symbols trade places throughout.
            traded = {steps[one]: symbol, symbol: steps[one]}
            new = [traded.get(step, step) for step in steps]
        case 6:
            new[one:one] = random.choice([[symbol], [symbol, steps[other]], steps[other : other + 2]])
        case 7:
            return shortened(steps, random)
        case _:
            start, end = sorted((one, other))
            new[start : end + 1] = new[start : end + 1][::-1]
    return tuple(new)


def shortened(steps: Steps, random: Random) -> Steps:
    """Return `steps` without one step or a few, since a rule or a near tie may need several to go together."""
    count, start = min(len(steps), random.choice([1, 1, 2, 2, 3, 4])), random.randrange(len(steps))
    gone = range(start, start + count) if random.random() < 0.3 else random.sample(range(len(steps)), count)
    return tuple(step for index, step in enumerate(steps) if index not in gone)


def moved(offset: int, offsets: range, random: Random) -> int:
    """Return another of the offsets: a nearby one, one at an end, or any."""
    near = offset + random.choice([-1, 1]) * random.randint(1, 3)
    return nearest(random.choice([near, offsets[0], offsets[-1], *random.choices(offsets, k=3)]), offsets)


def nearest(number: int, allowed: range) -> int:
    """Return the number in `allowed` that is closest to `number`."""
    return min(max(number, allowed[0]), allowed[-1])


def _any_symbol(domain: Domain, random: Random) -> Any:
    return domain.symbols[random.choice([0, -1, *random.choices(range(len(domain.symbols)), k=2)])]


def _another_symbol(old: Any, steps: Steps, domain: Domain, random: Random) -> Any:
    """Return a symbol that is near `old`, one that the input has already, or any."""
    if not domain.symbols:
        return old
    near = domain.rank.get(old, 0) + random.choice([-1, 1]) * random.choice([1, 1, 2, 4, 8])
    similar = domain.symbols[nearest(near, range(len(domain.symbols)))]
    return random.choice([similar, random.choice(steps), random.choice(domain.symbols), _any_symbol(domain, random)])
