"""PySINDy and AALpy on the data that w2c gets, with nothing held out. They need the `peers` extra."""

import time
import warnings
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from scripts.discrete.equations import evaluated, recovered, right_terms
from scripts.discrete.mealy import Learnt

THRESHOLDS = (1e-3, 1e-2, 1e-1)
RIDGES = (0.05, 1e-9)  # PySINDy's default ridge penalty, and next to none.
DIFFERENCE_ORDER = 8  # With its default of 2, it recovers a quarter fewer systems.


def sindy(times: np.ndarray, seen: np.ndarray, true: Sequence[str], states: np.ndarray, weak: bool) -> dict[str, Any]:
    """Score PySINDy at its best of twelve settings, chosen with the truth in hand: cubics, waves and optimisers."""
    import pysindy

    names = [f"x_{index}" for index in range(seen.shape[-1])]
    result = {"solved": False, "right terms": False, "cpu_seconds": 0.0}
    for waves, threshold, ridge in product((False, True), THRESHOLDS, RIDGES):
        library = pysindy.PolynomialLibrary(degree=3)
        library = library + pysindy.FourierLibrary() if waves else library
        np.random.seed(0)  # The weak form draws its windows from the global generator.
        if weak:
            library = pysindy.WeakPDELibrary(function_library=library, spatiotemporal_grid=times, K=200)
        started = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            model = pysindy.SINDy(
                optimizer=pysindy.STLSQ(threshold=threshold, alpha=ridge),
                feature_library=library,
                differentiation_method=pysindy.FiniteDifference(order=DIFFERENCE_ORDER),
            )
            model.fit(list(seen), t=[times] * len(seen), feature_names=names)
        result["cpu_seconds"] += time.process_time() - started
        terms = [term.replace(" ", "*").replace("^", "**") for term in model.get_feature_names()]
        sums = (zip(row.tolist(), terms, strict=True) for row in model.coefficients())
        found = [" + ".join(f"{weight!r}*{term}" for weight, term in parts if weight) or "0" for parts in sums]
        result["solved"] |= recovered(lambda points, found=found: evaluated(found, points), true, states)  # type: ignore[misc,operator]
        result["right terms"] |= right_terms(found, true)  # type: ignore[operator]
    return result


def aalpy(traces: Sequence[tuple[list[str], list[str]]], judged: Callable[..., dict[str, Any]]) -> dict[str, Any]:
    """Score AALpy's `run_GSM`, with its defaults for a deterministic Mealy machine."""
    from aalpy.learning_algs import run_GSM

    started = time.process_time()
    pairs = [list(zip(*trace, strict=True)) for trace in traces]
    model = run_GSM(pairs, output_behavior="mealy", transition_behavior="deterministic")
    seconds = time.process_time() - started

    def run(inputs: list[str]) -> list[str]:
        try:
            return list(model.execute_sequence(model.initial_state, inputs))
        except KeyError:  # A transition that it never saw.
            return []

    def state_after(inputs: list[str]) -> object:
        run(inputs)
        return model.current_state.state_id

    return judged(Learnt(run, state_after)) | {"cpu_seconds": seconds}
