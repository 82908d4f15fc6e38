"""The figures and the verdict, from executing the emitted file in another process on the test split."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from w2c.discrete.evaluate.execute import CallingConvention, as_lists, run_free, run_one_step
from w2c.discrete.evaluate.scores import labels, network_outputs, score, varies, wrong_steps
from w2c.discrete.evaluate.selection import Candidate
from w2c.discrete.network.graph import Network
from w2c.discrete.network.modules import delayed
from w2c.sandbox import Limits, ProgramError, Sandbox
from w2c.tasks.numeric.data import Dataset, Sequences

USEFUL_ERROR = 0.9  # Always answering the mean has an error of 1.
LONGEST_EXAMPLE = 60
LIMITS = Limits(seconds=120, memory_mb=4096)


def execute_on_test(path: Path, calling: CallingConvention, network: Network, data: Dataset) -> list[dict[str, Any]]:
    """For each length: the file against the task and against the network."""
    with Sandbox(limits=LIMITS) as sandbox:
        loaded = sandbox.load(path)
        parts = []
        for part in data.test:
            expected, failure = labels(part), None
            try:
                given = run_free(loaded, calling, part)
            except ProgramError as error:
                given, failure = expected + np.inf, f"The program {error.reason}"
            computed = network_outputs(network, part, given)
            figures = {
                "length": int((part.lengths - part.scored_from).max()),
                "sequences": len(part),
                "task": asdict(score(given, expected, network.whole)),
                "network": asdict(score(given, computed, network.whole)),
                "counterexample": counterexample(part, given, expected, network.whole),
                "network_counterexample": counterexample(part, given, computed, network.whole),
                "failure": failure,
                "target_varies": varies(part),
            }
            if not data.generated and not failure:
                # Without feedback there is no difference between one step ahead and running free.
                ahead = calling.output_lag and calling.input_lag is not None
                single = run_one_step(loaded, calling, part) if ahead else None if calling.output_lag else given
                repeated = np.stack([delayed(column, 1, np.nan) for column in np.moveaxis(part.outputs, -1, 0)], -1)
                figures["one_step_error"] = None if single is None else score(single, expected, network.whole).error
                figures["repeat_last_error"] = score(repeated, expected, network.whole).error
            parts.append(figures)
    return parts


def counterexample(
    data: Sequences, given: np.ndarray, expected: np.ndarray, whole: Sequence[bool]
) -> dict[str, Any] | None:
    """The earliest wrong step, with the inputs that lead up to it."""
    wrong = np.argwhere(wrong_steps(given, expected, whole).T)
    if not len(wrong) or score(given, expected, whole).exact:
        return None
    step, sequence = wrong[0].tolist()
    return {
        "step": step,
        "inputs": as_lists(data.inputs[sequence, max(step + 1 - LONGEST_EXAMPLE, 0) : step + 1]),
        "program": given[sequence, step].tolist(),
        "expected": expected[sequence, step].tolist(),
    }


def seed_figures(candidates: Sequence[Candidate], chosen: Candidate) -> dict[str, Any]:
    """What became of each seed of the chosen size, on the validation split, and the programs that they found."""
    seeds = [c for c in candidates if c.member.rung == chosen.member.rung and c.member.stage == "finished"]
    seeds.sort(key=lambda candidate: candidate.member.seed)
    formulas = [None if seed.extraction is None else seed.extraction.program.formula for seed in seeds]
    exact = {formula: seed.exact for formula, seed in zip(formulas, seeds, strict=True)}
    return {
        "total": len(seeds),
        "succeeded": sum(seed.exact for seed in seeds),
        "each": [
            {
                "seed": seed.member.seed,
                "network_error": seed.network_score.error,
                "outcome": _outcome(seed),
                "formula": formula,
            }
            for seed, formula in zip(seeds, formulas, strict=True)
        ],
        "programs": [
            {"formula": formula, "seeds": count, "exact": exact[formula]}
            for formula, count in Counter(filter(None, formulas)).most_common()
        ],
    }


def _outcome(seed: Candidate) -> str:
    return "exact" if seed.exact else "did not extract" if seed.network_score.exact else "did not train"


def decide(
    tests: Sequence[dict[str, Any]], candidates: Sequence[Candidate], chosen: Candidate, within_rounding: bool
) -> tuple[str, str | None, str]:
    """The verdict, the stage that fell short, and an explanation."""
    if not tests:
        return "failed", "extraction", f"Extraction fell short: {chosen.problem}. Try another seed, or model=ladder."
    steps = sum(part["task"]["steps"] for part in tests)
    if (seen := chosen.on_training) and not seen.exact and not within_rounding and tests[0]["task"]["exact"]:
        return (
            "approximate" if seen.error < USEFUL_ERROR else "failed",
            "training",
            f"The program matches the held-out rows, but has an error of {seen.error:.2g} on the rows that it was "
            "trained on. The held-out rows may show too little of the rule, or the earlier ones may have mistakes.",
        )
    if all(part["task"]["exact"] for part in tests) and not (seen and not seen.exact):
        right = "is right at all" if all(chosen.member.network.whole) else "is within a millionth of the spread over"
        flat = "" if tests[0]["target_varies"] else " The target never changes there, but the training rows match too."
        return "exact", None, f"The program {right} {steps:,} held-out steps.{flat}"
    error = max(part["task"]["error"] for part in tests)
    if within_rounding:
        return (
            "approximate",
            "data",
            f"The error is {error:.2g} of the output's spread, about that of the table's rounding.",
        )
    if tests[0]["task"]["exact"]:
        return (
            "approximate",
            "generalisation",
            "The program is right at the training length, but not on longer sequences. Train on longer ones.",
        )
    verdict = "approximate" if tests[0]["task"]["error"] < USEFUL_ERROR else "failed"
    found = (
        f"No exact program was found. The best has an error of {error:.2g} of the output's spread."
        if verdict == "approximate"
        else "No program was found that does clearly better than a constant."
    )
    if chosen.exact:
        return (
            verdict,
            "validation",
            f"{found} It was exact on the validation split, which missed a case. Use more rows.",
        )
    if any(candidate.network_score.exact for candidate in candidates):
        advice = "Try backend.max_terms=6, or backend=operon, with checkpoint= this run."
        return (
            verdict,
            "extraction",
            f"{found} A network learnt the rule, but extraction found no formula for it. {advice}",
        )
    advice = "Try another seed, model.steps=1500, model.seeds=64 or a longer model.reach."
    causes = "the outputs may be noisy, or depend on something that the inputs do not show"
    return verdict, "training", f"{found} Training fell short: {causes}. {advice}"
