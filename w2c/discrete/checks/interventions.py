"""Interchange interventions: overwrite a variable and its module with the same values, and compare the outputs."""

import ast
from collections.abc import Iterator

import numpy as np

from w2c.check.result import Check
from w2c.discrete.evaluate.execute import as_arguments, as_array, as_lists
from w2c.discrete.evaluate.scores import Comparison, score
from w2c.discrete.metrics import StepProgramMetrics
from w2c.discrete.network.graph import HardNetwork, Stream
from w2c.sandbox import LoadedProgram, ProgramError
from w2c.tasks.numeric.data import Sequences

SEQUENCES, STEPS = 200, 100  # This much of the training split is enough for a share to three digits.
PATCH = "_patched_values"


def interventions(
    program: LoadedProgram,
    network: HardNetwork,
    described: StepProgramMetrics,
    train: Sequences,
    rng: np.random.Generator,
) -> Iterator[Check]:
    """Yield a note on each variable. The run claims nothing here, since values move to steps that never had them."""
    if (words := described.calling.words).codes:
        return
    steps = min(int(train.lengths[:SEQUENCES].min()), STEPS)
    inputs, outputs = train.inputs[:SEQUENCES, :steps], train.outputs[:SEQUENCES, :steps]
    for name, place in described.variables.items():
        label = f"intervention on {name}"
        if not 0 <= place < len(network.modules):
            yield Check(label, False, f"the network has no module {place}")
            continue
        module = network.modules[place]
        usual = Stream(inputs, outputs)[module][:, described.calling.warm_up :]
        source = _patched_source(program.source, name)
        if source is None or not np.isfinite(usual).any():
            yield Check(label, None, "not run: the loop in `run` does not set this variable, or it has no values")
            continue
        patch = rng.choice(usual[np.isfinite(usual)], inputs.shape[:2])
        try:
            keywords = [{PATCH: values} for values in as_lists(patch.T)]
            results = program.sandbox.load_source(source).map(
                "run", [as_arguments(steps, words) for steps in inputs], keywords
            )
            given = np.stack([as_array(result, steps, len(network.whole), words) for result in results])
        except ProgramError as error:
            yield Check(label, None, f"the program then {error.reason}")
            continue
        stream = Stream(inputs, given)
        stream.columns[module] = patch
        computed = network.forward(stream)
        computed[:, : described.calling.warm_up] = np.nan
        result = score(given, computed, Comparison(network.whole))
        detail = (
            f"the outputs change alike at {result.agreement:.1%} of {result.steps:,} steps; error {result.error:.2g}"
        )
        yield Check(label, None, detail)


def _patched_source(source: str, name: str) -> str | None:
    """Return the program with the variable read from a list that `run` is given."""
    tree = ast.parse(source)
    for function in (node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "run"):
        for loop in (node for node in function.body if isinstance(node, ast.For)):
            for line in loop.body:
                if isinstance(line, ast.Assign) and ast.unparse(line.targets[0]) == name:
                    line.value = ast.parse(f"{PATCH}[{ast.unparse(loop.target)}]", mode="eval").body
                    function.args.kwonlyargs.append(ast.arg(PATCH))
                    function.args.kw_defaults.append(None)
                    return ast.unparse(tree)
    return None
