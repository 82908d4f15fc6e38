"""A `train-discrete` run's figures, measured again on the run's own data by the code that first measured them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import BaseModel

from w2c.check.result import Check, not_measured
from w2c.discrete.evaluate import measure
from w2c.discrete.evaluate.every_row import measure_table
from w2c.discrete.evaluate.execute import run_as_judged
from w2c.discrete.evaluate.scores import Comparison, labels, score
from w2c.discrete.evaluate.selection import Candidate, ValidationSplit
from w2c.discrete.extract.reading import count_lines, has_formula, lags, reads_input
from w2c.discrete.figures import Equation, FrontEntry, ProgramFigures
from w2c.discrete.network.trained import Trained, from_safetensors
from w2c.discrete.record import POPULATION, PROGRAM, SEED_PROGRAMS, DiscreteRecord, SeedPrograms
from w2c.runs.emitted import before_edits
from w2c.runs.store import Run, damaged
from w2c.sandbox import Program, Sandbox
from w2c.tasks.numeric.data import Dataset

RELATIVE, ABSOLUTE = 1e-6, 1e-9  # What the arithmetic of another machine may change in a figure.


def same_figures(name: str, stored: Any, measured: Any) -> Check:
    """Compare figures, or lists and mappings of them, and name the first that differs."""
    difference = next(_differences(_plain(stored), _plain(measured), ""), None)
    return Check(name, difference is None, difference or "measured again, and the same")


def _plain(value: Any) -> Any:
    return value.model_dump() if isinstance(value, BaseModel) else value


def _differences(stored: Any, measured: Any, path: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(measured, dict):
        for key in stored:
            yield from _differences(_plain(stored[key]), _plain(measured[key]), f"{path}.{key}")
    elif isinstance(stored, list) and isinstance(measured, list) and len(stored) == len(measured):
        for index, pair in enumerate(zip(stored, measured, strict=True)):
            yield from _differences(_plain(pair[0]), _plain(pair[1]), f"{path}.{index}")
    elif not _close(stored, measured):
        yield f"{path.lstrip('.') or 'it'} is {measured!r:.80}; the run has {stored!r:.80}"


def _close(stored: Any, measured: Any) -> bool:
    if isinstance(stored, float) and isinstance(measured, float):
        return math.isclose(stored, measured, rel_tol=RELATIVE, abs_tol=ABSOLUTE)
    return bool(stored == measured or (stored is None and measured == math.inf))


@dataclass(frozen=True)
class Remeasuring:
    """A run, its record and its chosen network, with the data that it was measured on.

    `data` has no validation or test split if they came from a user's rule, which is never imported.
    """

    run: Run
    record: DiscreteRecord
    member: Trained
    data: Dataset
    sandbox: Sandbox

    def checks(self, program: Program | None) -> Iterator[Check]:
        """Every figure that the run directory allows, and a note for those that it does not."""
        record, data = self.record, self.data
        stored: dict[str, Any] = {
            "inputs": record.inputs,
            "outputs": record.outputs,
            "has a program": record.program is not None,
        }
        found: dict[str, Any] = {"inputs": [*data.input_names], "outputs": [*data.output_names]}
        found["has a program"] = program is not None
        stored["reading"], found["reading"] = asdict(record.reading), asdict(data.reading)
        # Format 1 tells these two only through its headline, and in the words of an exact verdict.
        if record.format_version > 1 or record.tests:
            stored["generated"], found["generated"] = record.generated, data.generated
        if record.format_version > 1 or self.run.verdict == "exact":
            stored["whole_numbers"], found["whole_numbers"] = record.whole_numbers, all(self.member.network.whole)
        if record.format_version == 1 and data.whole:
            yield Check("format", False, "the run claims format 1, but its data is of a later one")
        yield same_figures("columns and files", stored, found)
        yield same_figures("counts of seeds", record.seeds, measure.population_metrics(record.seeds.each))
        if program and record.program:
            yield from self._source_checks(program, record.program)
        if not data.test:
            yield not_measured("figures against the task, and baselines", "the run's rule is not part of w2c")
            return
        if program and record.program:
            yield from self._test_checks(program, record.program)
        yield from self._validation_checks(program)

    def _source_checks(self, program: Program, described: ProgramFigures) -> Iterator[Check]:
        """The figures describe the program as it was emitted. Edits to it are judged apart."""
        source = before_edits(self.run.path).get(PROGRAM, program.source)
        yield _formula_check("formula", source, described.formula)
        stored: dict[str, Any] = {
            "file": described.file,
            "lines": described.lines,
            "reads_input": described.reads_input,
        }
        reads = reads_input(source) if self.record.format_version > 1 else None
        found: dict[str, Any] = {"file": PROGRAM, "lines": count_lines(source), "reads_input": reads}
        yield same_figures("the program's lines and inputs", stored, found)
        calling, data = described.calling, self.data
        stored = {"words": asdict(calling.words), "flow": calling.flow, "machine": described.machine}
        found = {"words": asdict(data.words), "flow": data.flow}
        stored["held inputs"], found["held inputs"] = calling.held, self.member.network.held
        found["machine"] = measure.machine_metrics(self.member.network, data.words)
        if data.flow and has_formula(source, described.formula):
            stored["equations"], found["equations"] = described.equations, _equations(described.formula)
        yield same_figures("words, equations and states", stored, found)
        if self.record.table and self.record.table.free_steps is not None:
            yield not_measured("the trajectories on the page", "they are drawn, and no figure comes from that file")
        longest = 1 if data.flow else max(lags(source).values(), default=0)
        most = min(self.member.warm_up or data.flow, longest) if self.record.format_version > 1 else self.member.warm_up
        detail = f"{calling.warm_up}; the program's lags reach back {longest}"
        holds = calling.warm_up <= most and max(calling.output_lag, calling.input_lag or 0) <= longest
        yield Check("steps left unscored at the start", holds, detail)
        yield not_measured("the task's name, and the module behind each variable", "they are labels, not figures")
        yield not_measured(
            "sizes and method of the formulas, validation errors of the front", "that takes an extraction"
        )

    def _test_checks(self, program: Program, described: ProgramFigures) -> Iterator[Check]:
        record, data, network = self.record, self.data, self.member.network
        yield same_figures("number of test parts", len(record.tests), len(data.test))
        for claim, part in zip(record.tests, data.test, strict=False):
            measured = measure.measure_held_out(program, described.calling, network, part, data)
            stored = claim.model_dump(exclude={"leads"} if record.format_version == 1 else None)
            where = f"the run's own draw at length {measured.length}" if data.generated else "held-out rows"
            yield same_figures(f"errors and baselines, {where}", stored, measured)
        if record.format_version > 1:
            emitted = before_edits(self.run.path).get(PROGRAM)
            unedited = program if emitted is None else self.sandbox.load_source(emitted)
            table = (
                measure_table(unedited, described.calling, data, Comparison.of(network, data)) if data.whole else None
            )
            if table or record.table or not data.generated:
                yield same_figures("every row of the table", record.table, table or "missing")
        elif not data.generated:
            yield not_measured("every row of the table", "format 1 claims only the held-out and the training rows")
        for entry in record.front:
            yield from self._front_checks(entry, program, described)

    def _front_checks(self, entry: FrontEntry, program: Program, described: ProgramFigures) -> Iterator[Check]:
        if entry.file == PROGRAM:
            stored = {"formula": entry.formula, "test_error": entry.test_error}
            error = max((part.task.error for part in self.record.tests), default=math.inf)
            yield same_figures(f"{PROGRAM} on the front", stored, {"formula": described.formula, "test_error": error})
            return
        path = (self.run.path / entry.file).resolve()
        if not path.is_file() or not path.is_relative_to(self.run.path.resolve()):
            raise damaged(self.run.path / entry.file, "it is not a file of this run.")
        rival = self.sandbox.load(path)
        yield _formula_check(f"formula of {entry.file}", rival.source, entry.formula)
        if entry.calling is None and self.record.format_version == 1:
            yield not_measured(f"error of {entry.file}", "format 1 does not say how to call it")
        elif entry.calling is None:
            yield Check(f"error of {entry.file}", False, "the run does not say how to call it")
        elif math.isfinite(entry.test_error):
            by = Comparison.of(self.member.network, self.data)
            scores = [score(run_as_judged(rival, entry.calling, part), labels(part), by) for part in self.data.test]
            yield same_figures(f"error of {entry.file}", entry.test_error, max(part.error for part in scores))

    def _validation_checks(self, program: Program | None) -> Iterator[Check]:
        record, split = self.record, ValidationSplit(self.data, allow_chaos=self.record.format_version > 1)
        chosen = split.with_network_score(self.member)
        yield same_figures("the network, on the validation split", record.network, measure.network_metrics(chosen))
        if program and record.program:
            chosen = split.with_program_scores(chosen, program, record.program.calling)
            if record.format_version > 1:
                yield same_figures("how the program is called and judged", record.program.calling, chosen.calling)
        members = from_safetensors(self.run.path / POPULATION)
        candidates = [split.with_network_score(member) for member in members if member.stage != "annealed"]
        measured = measure.selection_metrics(candidates, chosen, split.within_rounding(chosen))
        if record.format_version > 1:
            yield same_figures("the choice of the program", record.selection.model_dump(exclude={"problem"}), measured)
        elif self.run.config.get("checkpoint") and not self.data.generated:
            yield not_measured("objective", "the training rows that format 1 kept may be those of another table")
        else:
            told = {key: value for key, value in record.selection if value is True or key == "error"}
            if record.tests and record.tests[0].task.exact and not record.selection.within_rounding:
                told["training_error"] = record.selection.training_error
            printed = measured.training_error and float(f"{measured.training_error:.2g}")
            yield same_figures("the choice of the program", told, measured.model_dump() | {"training_error": printed})
        yield from self._seed_checks(measure.seeds_beside(candidates, chosen), split)

    def _seed_checks(self, seeds: Sequence[Candidate], split: ValidationSplit) -> Iterator[Check]:
        claims = self.record.seeds.each
        if self.record.format_version == 1:
            stored = [claim.model_dump(include={"seed", "network_error"}) for claim in claims]
            yield same_figures("each seed's network", stored, [measure.seed_metrics(seed, None) for seed in seeds])
            yield not_measured("each seed's program", "format 1 does not keep them")
            return
        programs = SeedPrograms.read(self.run.path / SEED_PROGRAMS).by_seed
        formulas = {claim.seed: claim.formula or "" for claim in claims}
        each = []
        for seed in seeds:
            formula = None
            if kept := programs.get(seed.member.seed):
                seed = split.with_source_scores(seed, kept.source, kept.calling, self.sandbox)
                claimed = formulas.get(seed.member.seed, "")
                formula = claimed if has_formula(kept.source, claimed) else "another formula"
            each.append(measure.seed_metrics(seed, formula))
        yield same_figures("each seed's network and program", claims, each)


def _equations(formula: str) -> list[Equation]:
    from w2c.discrete.extract.equations import equations  # SymPy is slow to import.

    try:
        return equations(formula)
    except ValueError:
        return []


def _formula_check(name: str, source: str, formula: str) -> Check:
    same = has_formula(source, formula)
    return Check(name, same, f"the file {'computes' if same else 'does not compute'} {formula:.200}")
