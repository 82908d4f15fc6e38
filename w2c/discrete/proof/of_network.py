"""Describes one step of a hardened network as gates of a circuit."""

from collections.abc import Sequence

import numpy as np

from w2c.discrete.network import modules as m
from w2c.discrete.network.graph import HardNetwork, upstream
from w2c.discrete.network.machine import StateHead
from w2c.discrete.network.smooth import SmoothUnit
from w2c.discrete.proof.circuit import GateCircuit, UnmodelledError, Wire


def network_wires(circuit: GateCircuit, network: HardNetwork) -> list[Wire]:
    """Add the network to `circuit`, and return its outputs before they are rounded."""
    wires: dict[m.Module, Wire] = {}
    for module in network.modules:
        wires[module] = _column(circuit, module, [wires[source] for source in module.sources])
    columns = [wires[column] for column in network.columns]
    return [_affine(circuit, weights, columns) for weights in network.head.T.tolist()]


def _affine(circuit: GateCircuit, weights: Sequence[float], wires: Sequence[Wire]) -> Wire:
    """Return the weighted sum of `wires`. The last of `weights` is the bias."""
    terms = (circuit.apply("mul", circuit.number(w), wire) for w, wire in zip(weights, wires, strict=False) if w)
    return circuit.fold("add", [circuit.number(weights[-1]), *terms])


def _column(circuit: GateCircuit, module: m.Module, sources: list[Wire]) -> Wire:
    """Return the wire of a module's column at this step, or raise UnmodelledError if it cannot be given exactly."""
    match module:
        case m.Input(index=index):
            return circuit.input(index)
        case m.Previous(index=index):
            return circuit.last_output(index)
        case m.Step():
            return circuit.step_number()
        case m.OffsetHead(offset=offset):
            return circuit.delayed(sources[0], offset)
        case m.SumHead(window=int(window)):
            return circuit.fold("add", (circuit.delayed(sources[0], offset) for offset in range(window)))
        case m.SumHead() if _is_exact(module):
            return _accumulated(circuit, module, sources[0])
        case m.CountHead(level=level) if level is not None and _is_exact(module):
            return _accumulated(circuit, module, circuit.apply("eq", sources[0], circuit.number(level)))
        case m.Register(gain=gain, floor=floor) if (gain == 1 or not floor) and _is_exact(module):
            return _accumulated(circuit, module, _affine(circuit, [*module.weights, module.bias], sources), gain, floor)
        case m.SubMLP():
            *forms, left, right = (_affine(circuit, weights, sources) for weights in module.weights.T.tolist())
            units = [circuit.apply("max", form, circuit.number(0)) for form in forms]
            return _affine(circuit, [*module.mix.tolist(), 0], [*units, circuit.apply("mul", left, right)])
        case SmoothUnit(function="product") if sources:
            return circuit.fold("mul", sources)
        case SmoothUnit(function="is_zero") if _is_exact(module) and not np.any(np.mod(module.weights, 1)):
            return circuit.negation(_affine(circuit, [*module.weights, module.bias], sources))
        case StateHead() if _is_exact(module):
            return _machine(circuit, module, sources)
        case m.ContentHead() if _is_exact(module):
            return _attended(circuit, module, *sources)
    raise UnmodelledError(f"the network's {module.kind} module")


def _is_exact(module: m.Module) -> bool:
    """Return whether the module reads whole numbers only, so that round-off neither builds up nor decides a test."""
    return all(source.kind not in ("mlp", "smooth") for source in upstream(module.sources))


def _accumulated(circuit: GateCircuit, module: m.Module, added: Wire, gain: int = 1, floor: bool = False) -> Wire:
    """Return a running total, which at each step is multiplied by `gain` and gains `added`."""
    before = circuit.memory(module)
    total = circuit.apply("add", circuit.apply("mul", circuit.number(gain), before), added)
    circuit.following[before] = circuit.apply("max", total, circuit.number(0)) if floor else total
    return circuit.following[before]


def _machine(circuit: GateCircuit, head: StateHead, sources: list[Wire]) -> Wire:
    """Return a state head's answer, and remember its next state. An input that it does not know is a fault."""
    state, symbols = circuit.memory(head), head.combinations
    keys = [(number, *symbol) for number in range(len(head.following)) for symbol in symbols]
    circuit.faults.append(circuit.negation(circuit.is_among(symbols, sources)))
    circuit.following[state], answer = (
        circuit.look_up(dict(zip(keys, table.ravel().tolist(), strict=True)), 0, [state, *sources])
        for table in (head.following, head.answers)
    )
    return answer


def _curve(circuit: GateCircuit, curve: m.Curve, wire: Wire) -> Wire:
    """Return the curve's value, with the same order of operations as the network has, so that ties stay ties."""
    slopes = (np.diff(curve.values) / np.diff(curve.knots)).tolist()
    result = None
    for knot, value, slope in zip(curve.knots, curve.values, slopes, strict=False):
        along = circuit.apply("mul", circuit.apply("add", wire, circuit.number(-knot)), circuit.number(slope))
        piece, is_past = (
            circuit.apply("add", circuit.number(value), along),
            circuit.apply("gt", wire, circuit.number(knot)),
        )
        result = piece if result is None else circuit.apply("where", is_past, piece, result)
    assert result is not None
    return result


def _attended(circuit: GateCircuit, head: m.ContentHead, key: Wire, value: Wire, query: Wire | None = None) -> Wire:
    """Return the value at the step with the best score, among the recent steps and the best of all older ones."""
    never, zero = circuit.number(-1e300), circuit.number(0)

    def score(seen: Wire, bias: float, offset: int) -> Wire:
        early = circuit.apply("where", circuit.has_reached(offset), zero, circuit.number(head.start_bias))
        total = circuit.fold("add", [_curve(circuit, head.key_score, seen), circuit.number(bias), early])
        if query is None or not head.query_score or not head.match_score:
            return total
        match = circuit.apply("mul", _curve(circuit, head.query_score, query), _curve(circuit, head.match_score, seen))
        return circuit.apply("add", total, match)

    contenders = [
        (score(circuit.delayed(key, offset), bias, offset), circuit.delayed(value, offset))
        for offset, bias in enumerate(head.bias)
        if bias > m.NEVER
    ]
    if head.bias[-1] > m.NEVER:
        old_key, old_value = _record(circuit, head, key, value)
        old = score(old_key, head.bias[-1], 0)
        contenders.append((circuit.apply("where", circuit.has_reached(len(head.bias)), old, never), old_value))
    best, chosen = circuit.number(head.null_score), zero
    for own, given in contenders:
        chosen = circuit.apply("where", circuit.apply("gt", own, best), given, chosen)
        best = circuit.apply("max", own, best)
    return chosen


def _record(circuit: GateCircuit, head: m.ContentHead, key: Wire, value: Wire) -> tuple[Wire, Wire]:
    """Return the key and the value of the latest step with the best key score, among those beyond the last bias."""
    reach = len(head.bias)
    held = circuit.memory((head, "key")), circuit.memory((head, "value"))
    leaving = circuit.delayed(key, reach - 1), circuit.delayed(value, reach - 1)
    beats = circuit.apply("ge", *(_curve(circuit, head.key_score, entry[0]) for entry in (leaving, held)))
    replaces = circuit.apply("or", beats, circuit.negation(circuit.has_reached(reach)))
    for memory, new in zip(held, leaving, strict=True):
        circuit.following[memory] = circuit.apply("where", replaces, new, memory)
    return held
