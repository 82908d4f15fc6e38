"""The prover on networks that are built by hand: it proves right files, and never one with a planted fault."""

import numpy as np
import pytest

from w2c.discrete.network import modules as m
from w2c.discrete.network.graph import HardNetwork, Stream
from w2c.discrete.network.machine import StateHead
from w2c.discrete.proof.circuit import Claim, GateCircuit, Stepper
from w2c.discrete.proof.inputs import CoveredInputs
from w2c.discrete.proof.of_network import network_wires
from w2c.discrete.proof.prover import decide
from w2c.discrete.proof.replay import Sides
from w2c.expr.words import Vocabulary
from w2c.sandbox import Sandbox

X, LAST = m.Input(index=0), m.Previous(index=0)
LAGS = "".join(f"x{k} = x[t - {k}] if t >= {k} else 0\n" for k in range(1, 6))
PREVIOUS = "last = y[-1] if y else 0\n"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as box:
        yield box


def file(loop, before="pass", top=""):
    def indented(text, depth):
        return "".join(f"{'    ' * depth}{line}\n" for line in text.splitlines() if line != "pass")

    opening = f"{top}\ndef run(x, history=None):\n    y = []\n{indented(before, 1)}"
    return f"{opening}    for t in range(len(x)):\n{indented(loop, 2)}    return y\n"


def linear(*columns, weights=None, error=2e-16):
    return HardNetwork(columns, np.array([*(weights or [1 + error] * len(columns)), 1e-13])[:, None], (True,))


def proof(sandbox, source, other, levels=range(-50, 51), words=None):
    other = sandbox.load_source(other) if isinstance(other, str) else other
    inputs = CoveredInputs(("x",), (levels,), words or Vocabulary())
    return decide(Sides(sandbox.load_source(source), other, inputs, np.zeros(1)), quick=True).proof


def executed(source, x):
    exec(source, names := {})
    return names["run"](x)


WINDOW = linear(X, *(m.OffsetHead((X,), k) for k in range(1, 6)))
WINDOW_SUM = LAGS + "y.append(x[t] + x1 + x2 + x3 + x4 + x5{})"
TOTAL = PREVIOUS + "y.append(last + x[t]{})"


@pytest.mark.parametrize(
    ("source", "network", "method", "bounded"),
    [
        (file("y.append(max(x[max(t - 1, 0) : t + 1]))"), linear(m.sharp_head(X, 1, 2, False)), "joint states", False),
        (
            file("low = min(low, x[t]) if t else x[t]\ny.append(low)", "low = 0"),
            linear(m.sharp_head(X, -1, None, False)),
            "joint states",
            False,
        ),
        (file(WINDOW_SUM.format("")), WINDOW, "z3", False),
        (file("y.append(sum(x[max(t - 5, 0) : t + 1]))"), WINDOW, "z3", False),
        (file(TOTAL.format("")), linear(X, LAST), "z3", True),
        (file(TOTAL.format("")), linear(m.SumHead((X,), None)), "z3", True),
        (file("n = max(n + x[t], 0)\ny.append(n)", "n = 0"), linear(m.Register((X,), 1, (1,), 0, True)), "z3", True),
    ],
)
def test_a_right_file_is_proved(sandbox, source, network, method, bounded):
    found = proof(sandbox, source, network)
    assert (found.status, found.method, "stay within" in found.covers) == ("proved", method, bounded)
    assert "x from -50 to 50" in found.covers


@pytest.mark.parametrize("seed", range(4))
def test_a_fault_on_one_window_in_a_trillion_is_found(sandbox, seed):
    rare = np.random.default_rng(seed).integers(-50, 51, 6).tolist()
    source = file(WINDOW_SUM.format(f" + int((x5, x4, x3, x2, x1, x[t]) in {{{tuple(rare)}}})"))
    found = proof(sandbox, source, WINDOW)
    assert found.status == "refuted"
    assert found.counterexample["input x"] == rare
    assert found.counterexample["program"] == executed(source, rare)[-1:] == [found.counterexample["network"][0] + 1]


@pytest.mark.parametrize("seed", range(8))
def test_a_fault_deep_in_unbounded_state_is_never_proved(sandbox, seed):
    rng = np.random.default_rng(seed)
    deep = int(10 ** rng.uniform(4, 11.9))
    condition = [f"last == {deep}", f"t == {deep * 1000}", f"last < -{deep}", f"calls % {deep} == {deep - 1}"][seed % 4]
    source = file(TOTAL.format(f" + int({condition})") + "\ncalls += 1", "calls = 0")
    assert proof(sandbox, source, linear(X, LAST)).status != "proved"


@pytest.mark.parametrize("condition", [f"last > {10**13}", "last > 10**6 * 10**7", f"last in {{{10**15}}}"])
def test_a_fault_beyond_the_bound_of_a_proof_is_not_proved_either(sandbox, condition):
    assert proof(sandbox, file(TOTAL.format(f" + int({condition})")), linear(X, LAST)).status == "undecided"


def random_program(rng):
    """Return a loop's lines for a small random program with a counter and a lag, and the same with a rare fault."""
    modulus, (a, b, c) = int(rng.integers(20, 200)), rng.integers(1, 9, 3).tolist()
    update = f"x1 = x[t - 1] if t >= 1 else 0\nn = (n + int(x[t] == 2) * int(x1 != {a % 2})) % {modulus}\n"
    formula = rng.choice([f"(n * {a} + x1) // {b}", f"max(n - {c}, x[t] * {a})", f"abs(n - {b} * x1) % {c + 1}"])
    rare = f"n == {rng.integers(modulus // 2, modulus)} and x1 == 2 and x[t] == {rng.integers(3)}"
    return f"{update}y.append({formula})", f"{update}y.append({formula} + int({rare}))"


@pytest.mark.parametrize("seed", range(12))
def test_a_rare_fault_in_a_random_program_is_refuted_by_an_input_that_shows_it(sandbox, seed):
    right, faulty = (file(loop, "n = 0") for loop in random_program(np.random.default_rng(seed)))
    assert proof(sandbox, right, right.replace("n + int", "n + 0 + int"), range(3)).status == "proved"
    x = proof(sandbox, faulty, right, range(3)).counterexample["input x"]
    assert executed(faulty, x) == [*executed(right, x)[:-1], executed(right, x)[-1] + 1]


@pytest.mark.parametrize("seed", range(6))
def test_a_fault_behind_a_combination_lock_is_found(sandbox, seed):
    rng, states = np.random.default_rng(seed), 40
    key, answers = rng.integers(3, size=states), rng.integers(2, size=(states, 3))
    following = np.where(np.arange(3) == key[:, None], (np.arange(states)[:, None] + 1) % states, 0)
    network = linear(StateHead((X,), ((0, 1, 2),), following, answers.astype(float), answers >= 0))

    def machine():
        table = {s: {a: (int(following[s, a]), int(answers[s, a])) for a in range(3)} for s in range(states)}
        return file("state, answer = TABLE[state][x[t]]\ny.append(answer)", "state = 0", f"TABLE = {table}")

    right = machine()
    assert proof(sandbox, right, network, range(3)).status == "proved"
    answers[-1, 0] ^= 1
    for other in (network, right):
        assert proof(sandbox, machine(), other, range(3)).counterexample["input x"] == [*key[:-1], 0]


@pytest.mark.parametrize(
    "source",
    [
        file("y.append(x[t])") + "first = run\ndef run(x):\n    return first(x) if len(x) != 54321 else x[::-1]",
        file("y.append(x[t])").replace("    return y", "    y[54321:] = []\n    return y"),
        file("y.append(x[t])\nif t == 54321:\n    y[0] = 99"),
        file("y.append(x[t])\nif t == 54321:\n    break"),
        file("y.append(x[t])\nif t == 54321:\n    y.append(0)"),
        file("y.append(x[t] + int(len(x) == 54321))"),
        file("unused = 1 // (t - 54321)\ny.append(x[t])"),
        file("y.append(round(x[t] + t * 1e-9))"),
        file("size = size * 2\nunused = size / 3\ny.append(x[t])", "size = 1"),
        file("y.append(x[t])").replace("y = []", "y = [] if history is None else (yield)"),
        file("y.append(min(x[t], 99))", top="def min(a, b):\n    return a + (a == b)").replace("99", "t - 54321"),
        file("y.append(x[t] * sign(t - 54321) ** 2)", top="def sign(value):\n    return int(value != 0)"),
    ],
)
def test_a_fault_outside_the_formula_is_never_proved(sandbox, source):
    assert proof(sandbox, source, linear(X), range(3)).status != "proved"


@pytest.mark.parametrize("levels", [range(-9, 10), range(-500, 501)])
def test_products_are_proved_when_right_and_never_when_rarely_wrong(sandbox, levels):
    factors = np.array([[0.0, 0.3, 0.0], [0.0, 0.0, 1 / 0.3], [0.0, 0.0, 0.0]])
    network = linear(m.SubMLP((X, m.OffsetHead((X,), 5)), factors, np.array([0.0, 1.0])), LAST)
    loop = LAGS + PREVIOUS + "y.append(last + x[t] * x5{})"
    assert proof(sandbox, file(loop.format("")), network, levels).status == "proved"
    for fault in (" + int(x[t] * x5 == -81 and last == 987654)", " + int(last == 987654) * x[t] * x1"):
        assert proof(sandbox, file(loop.format(fault)), network, levels).status != "proved"


def test_a_network_that_drifts_is_refuted_on_a_long_input(sandbox):
    found = proof(sandbox, file(TOTAL.format("")), linear(X, LAST, weights=[1, 1 + 1e-4]), range(2))
    assert (found.status, found.counterexample["step"] // 10) == ("refuted", 500)


def test_an_error_is_a_difference_and_a_word_is_not_its_code(sandbox):
    words = Vocabulary((("a", "b"),), ((),))
    is_b = linear(m.CountHead((X,), 2), m.OffsetHead((m.CountHead((X,), 2),), 1), weights=[1, -1])
    assert proof(sandbox, file("y.append(int(x[t] == 'b'))"), is_b, [1, 2], words).status == "proved"
    assert proof(sandbox, file("y.append(int(x[t] == 2))"), is_b, [1, 2], words).status == "refuted"
    assert "raised ZeroDivisionError" in proof(sandbox, file("y.append(x[t] * x[t] // x[t])"), linear(X)).covers


@pytest.mark.parametrize("fault", ["raise ValueError", "return y"])
def test_an_error_that_only_the_search_meets_is_a_difference(sandbox, fault):
    found = proof(sandbox, file(f"if t == 70:\n    {fault}\ny.append(x[t])"), file("y.append(x[t])"), range(3))
    assert (found.status, len(found.counterexample["input x"])) == ("refuted", 71)


def test_programs_that_differ_only_in_large_values_are_refuted(sandbox):
    found = proof(sandbox, *(file(f"y.append({10**13} {sign} x[t])") for sign in "+-"), range(2))
    assert (found.counterexample["program"], found.counterexample["other program"]) == ([10**13 + 1], [10**13 - 1])


def test_a_word_that_the_data_lacks_is_shown_as_the_program_gives_it(sandbox):
    words = Vocabulary((("a", "b"),), (("a", "b"),))
    first, second = (file(f"y.append({word!r} if x[t] == 'b' else x[t])") for word in ("yes", "no"))
    example = proof(sandbox, first, second, [1, 2], words).counterexample
    assert (example["input x"], example["program"], example["other program"]) == (["b"], ["yes"], ["no"])


def test_two_ways_to_write_a_moving_sum_are_equivalent(sandbox):
    running = file(LAGS + PREVIOUS + "y.append(last + x[t] - x5)")
    assert proof(sandbox, running, file("y.append(sum(x[max(t - 4, 0) : t + 1]))")).status == "proved"
    assert proof(sandbox, running, file("y.append(sum(x[max(t - 5, 0) : t + 1]))")).status == "refuted"


@pytest.mark.parametrize("seed", range(12))
def test_the_circuit_of_a_random_network_computes_what_the_network_does(seed):
    rng = np.random.default_rng(seed)

    def curve():
        return m.Curve((-2.0, 0.0, 1.0, 3.0), tuple(rng.integers(-2, 3, 4).astype(float)))

    lagged, bias = m.OffsetHead((X,), 2), (*rng.integers(-1, 2, seed % 3).astype(float), (0.0, m.NEVER)[seed % 4 == 1])
    head = m.ContentHead(
        (X, lagged, X), curve(), bias, (0.0, m.NEVER)[seed % 2], -1.0, *(curve(), curve()) * (seed > 5)
    )
    others = m.SumHead((X,), 3), m.CountHead((lagged,), 1), m.Register((X, lagged), -1, (2, 1), 1), m.Step()
    mlp = m.SubMLP((head, *others[:2]), rng.normal(size=(4, 6)), rng.normal(size=5))
    network = HardNetwork((head, *others, mlp), rng.normal(size=(7, 1)), (False,))
    circuit, x = GateCircuit(), rng.integers(-3, 5, (20, 15, 1)).astype(float)
    wires = network_wires(circuit, network)
    stepper = Stepper(Claim(circuit, wires, wires, rounded=False))
    states, expected = np.repeat(stepper.start, len(x), axis=0), network.forward(Stream(x, x))
    for step in range(x.shape[1]):
        states, values = stepper.step(states, x[:, step])
        np.testing.assert_allclose(values[wires[0]], expected[:, step, 0], atol=1e-9)
