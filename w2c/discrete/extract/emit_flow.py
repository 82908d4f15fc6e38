"""Writes the program for a differential equation: its derivatives (`rates`), and a plain Runge-Kutta integrator."""

from w2c.discrete.extract.program import StepProgram
from w2c.expr.printing import helpers, to_python

_INTEGRATE = '''
def integrate(times, inputs, start, {parameters}):
    """{about}"""
    state = [float(past[-1] if hasattr(past, "__len__") else past) for past in start]
    path = [state]
    for t in range(1, len(times)):
        length = (times[t] - times[t - 1]) / substeps
        for substep in range(substeps):
            slopes = [[0] * len(state)]
            for ahead in (0, 0.5, 0.5, 1):
                share = (substep + ahead) / substeps
                given = {given}
                trial = [x + ahead * length * k for x, k in zip(state, slopes[-1])]
                slopes.append(rates(*trial, *given))
            state = [x + length * (a + 2 * b + 2 * c + d) / 6 for x, _, a, b, c, d in zip(state, *slopes)]
        path.append(state)
    return tuple(list(column[: len(times)]) for column in zip(*path))
'''
_RAMPING = _INTEGRATE.format(
    parameters="substeps=10",
    about="Runge-Kutta's method, with each input on a straight line between its samples.",
    given="[u[t - 1] + share * (u[t] - u[t - 1]) for u in inputs]",
)
_HOLDING = _INTEGRATE.format(
    parameters="held, substeps=10",
    about="Runge-Kutta's method. Between samples, an input is `held` or moves in a line.",
    given="[u[t - 1] if hold else u[t - 1] + share * (u[t] - u[t - 1]) for u, hold in zip(inputs, held)]",
)


def flow_source(program: StepProgram) -> tuple[set[str], str]:
    """Return the helper functions that the formulas call, and the source of `rates`, `integrate` and `run`."""
    (time, *inputs), count = program.inputs, len(program.outputs)
    lines = [f"{name} = {to_python(rate)}" for name, rate in zip(program.rates, program.results, strict=True)]
    rates = f"def rates({', '.join([*program.outputs, *inputs])}):\n" + "".join(f"    {line}\n" for line in lines)
    rates += f"    return ({', '.join(program.rates)}{',' if count == 1 else ''})\n"
    start = f"[0] * {count} if history is None else history" if count > 1 else "[0 if history is None else history]"
    run = f"def run({', '.join(program.inputs)}, history=None):\n"
    held = f", held={[place in program.held for place in range(1, len(program.inputs))]}" if program.held else ""
    run += f"    return integrate({time}, [{', '.join(inputs)}], {start}{held}){'[0]' if count == 1 else ''}\n"
    functions = [rates, _HOLDING if program.held else _RAMPING, run]
    return {helper for rate in program.results for helper in helpers(rate)}, "\n\n".join(functions)
