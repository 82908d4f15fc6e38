"""Writing a run's programs, model and metrics."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from w2c.discrete.evaluate.execute import CallingConvention
from w2c.discrete.evaluate.selection import Candidate, Validator, best_by_size, choose
from w2c.discrete.evaluate.verdict import decide, execute_on_test, seed_figures
from w2c.discrete.extract.emit import count_lines, to_module
from w2c.discrete.network.trained import to_safetensors
from w2c.discrete.stored import MODEL, PROGRAM
from w2c.runs.directory import RunDirectory
from w2c.runs.store import Run
from w2c.tasks.numeric.data import Dataset


def write_up(run: RunDirectory, task: str, data: Dataset, candidates: Sequence[Candidate], validator: Validator) -> Run:
    chosen = choose(candidates)
    run.write_bytes(MODEL, to_safetensors([chosen.member]))
    program, tests = _emit(run, PROGRAM, data, chosen) if chosen.extraction else (None, [])
    listed = []
    for place, candidate in enumerate(best_by_size(candidates, chosen) if program and not chosen.exact else [], 1):
        own = (program, tests) if candidate is chosen else _emit(run, f"front/{place}.py", data, candidate)
        assert own[0] is not None
        summary = {key: own[0][key] for key in ("file", "formula", "size")}
        listed.append(
            summary | {"validation_error": candidate.error, "test_error": max(p["task"]["error"] for p in own[1])}
        )

    verdict, stage, explanation = decide(tests, candidates, chosen, validator.is_final(chosen) and not chosen.exact)
    seeds, member = seed_figures(candidates, chosen), chosen.member
    figures = {
        "task": task,
        "inputs": data.input_names,
        "outputs": data.output_names,
        "solved": verdict == "exact",
        "solved_at_training_length": bool(tests) and tests[0]["task"]["exact"],
        "failed_stage": stage,
        "program": program,
        "network": {
            "size": member.size,
            "rung": member.rung,
            "seed": member.seed,
            "validation": asdict(chosen.network_score),
        },
        "tests": tests,
        "seeds": seeds,
        "front": listed,
        "details": _details(listed, seeds["programs"]),
    }
    headline = _headline(tests, data.generated) | {"seeds": seeds["total"], "seeds that succeeded": seeds["succeeded"]}
    return run.finish(
        verdict=verdict,
        explanation=explanation + _example(tests, data),
        objective=min(chosen.error, 1e9),
        headline=headline | {"distinct programs": len(seeds["programs"]), "lines": program and program["lines"]},
        figures=figures,
    )


def _emit(
    run: RunDirectory, name: str, data: Dataset, candidate: Candidate
) -> tuple[dict[str, Any] | None, list[dict[str, Any]]]:
    """Write a program, execute that file, and then put the result into its docstring."""
    assert candidate.extraction is not None
    program, member = candidate.extraction.program, candidate.member
    calling = CallingConvention.of(program, member.warm_up, not data.generated)
    about = [
        f"{', '.join(data.output_names)} from {', '.join(data.input_names)}, step by step.",
        f"Extracted by w2c from a Discrete Transformer ({member.size}) that was trained on {member.task}.",
        *_usage(calling, len(data.output_names)),
    ]
    path = run.write_text(name, to_module(program, not data.generated, about))
    tests = execute_on_test(path, calling, member.network, data)
    source = to_module(
        program, not data.generated, [*about, *(_sentence(part, all(member.network.whole)) for part in tests)]
    )
    run.write_text(name, source)
    return {
        "file": name,
        "formula": program.formula,
        "lines": count_lines(source),
        "size": program.size,
        "method": candidate.extraction.method,
        "calling": asdict(calling),
        "variables": {variable.name: variable.module for variable in program.variables if variable.module is not None},
    }, tests


def _usage(calling: CallingConvention, outputs: int) -> list[str]:
    advice = []
    if calling.output_lag:
        form = ", as one list for each" if outputs > 1 else ""
        advice.append(f"`history` holds the outputs before the first step, oldest first{form}.")
    if calling.start:
        advice.append("With `start`, the first step is that one, and the inputs before it are only looked back at.")
    if calling.warm_up and calling.output_lag:
        advice.append("The data does not start from zeros: without `history`, the error at the start is carried along.")
    elif calling.warm_up:
        advice.append(f"The data does not start from zeros, so outputs before step {calling.warm_up} mean nothing.")
    return [" ".join(advice)] if advice else []


def _sentence(part: dict[str, Any], whole: bool) -> str:
    task, network = part["task"], part["network"]
    result = "exact" if task["exact"] else f"error {task['error']:.3g} of the output's spread"
    where = f"{part['sequences']:,} held-out sequence{'s' * (part['sequences'] > 1)} of length {part['length']}"
    agrees = f"agrees with the network at {_percent(network['agreement'])} of the steps"
    differs = f"differs from the network by {network['error']:.2g} of the spread"
    return f"On {where}: {result}; {agrees if whole or network['exact'] else differs}."


def _percent(share: float) -> str:
    """Never rounded up to 100%."""
    return f"{int(share * 1e4) / 100:g}%"


def _headline(tests: Sequence[dict[str, Any]], generated: bool) -> dict[str, Any]:
    headline = {}
    for part, where in zip(tests, ("", ", long"), strict=False):
        for against in ("task", "network"):
            headline[f"agreement with the {against}{where}"] = part[against]["agreement"]
            headline[f"error against the {against}{where}"] = part[against]["error"]
        if not generated:
            headline["error one step ahead"] = part.get("one_step_error")
            headline["error of repeating the last output"] = part.get("repeat_last_error")
    return headline


def _details(listed: Sequence[dict[str, Any]], programs: Sequence[dict[str, Any]]) -> list[str]:
    """Lines for the terminal: the front if there is one, and else what the seeds found."""
    if len(listed) > 1:
        lines = [f"  {entry['file']}, error {entry['test_error']:.3g}: {entry['formula']}" for entry in listed]
        return ["Programs by size and held-out error:", *lines]
    lines = [
        f"  {entry['seeds']} × {entry['formula']}{'' if entry['exact'] else '  (not exact)'}" for entry in programs
    ]
    return ["What the seeds found:", *lines] if len(lines) > 1 else []


def _example(tests: Sequence[dict[str, Any]], data: Dataset) -> str:
    example = next((part["counterexample"] for part in tests if part["counterexample"]), None)
    if example is None:
        return ""
    inputs = ", ".join(
        f"{name} = [{'..., ' * (example['step'] >= 8)}{', '.join(f'{value:g}' for value in column[-8:])}]"
        for name, column in zip(data.input_names[:4], example["inputs"], strict=False)
    )
    given, expected = (", ".join(f"{value:.8g}" for value in example[key]) for key in ("program", "expected"))
    return f" For example, at step {example['step']} of {inputs}, it gives {given} instead of {expected}."
