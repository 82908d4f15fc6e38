"""The stages of an edit: read it from the two programs, write it into the weights, and measure what it does."""

from collections.abc import Sequence
from pathlib import Path

from w2c.compile.edit import record as files
from w2c.compile.edit.measure import measure
from w2c.compile.edit.reading import OpenCircuit, Tokens, read_edit
from w2c.compile.edit.record import EditRecord, HeldOut, TextSource
from w2c.compile.edit.solving import write_neurons
from w2c.compile.edit.weights import copy_rows, rows_of, weights_hash
from w2c.explain import record as explained
from w2c.explain.output.scoring import IMPORTS
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.pretrained.record import keep_model
from w2c.runs.directory import RunDirectory
from w2c.runs.emitted import emitted_programs
from w2c.runs.errors import UserError
from w2c.runs.opening import guarded
from w2c.runs.progress import say
from w2c.runs.seeds import stream
from w2c.runs.store import Run, is_finished, load_run
from w2c.sandbox import ProgramError, Sandbox, stored_code
from w2c.tasks.files import read_text
from w2c.tasks.text import TextTask

_DOCUMENTS, _FEWEST_DOCUMENTS = 132, 7  # A quarter of them shape the edit, and perplexity is measured on the others.
_PROMPTS = 512  # The neurons' rows are fitted on at most this many texts of the behaviour.


def open_base(folder: Path) -> Run:
    """Return the run that `base=` names, which must be one of `explain` with a program."""
    run = guarded(load_run(folder))
    if run.command != "explain" or not (run.path / explained.PROGRAM).is_file():
        raise UserError(f"base must be a run of explain that has a program, and {folder} is not.")
    return run


def edit_model(
    run: RunDirectory, path: Path, base: Run, text: TextTask, seed: int, device: str, trust: bool
) -> EditRecord:
    """Write the edit in the file `path` into a copy of the model of `base`, and return the run's metrics."""
    stored, trials = explained.ExplainRecord.of(base), explained.HeldOutTrials.read(base.path / explained.TRIALS)
    # The user may have edited the run's own file, so the base is the text that the run emitted.
    before = emitted_programs(base.path).get(explained.PROGRAM) or _read(base.path / explained.PROGRAM)
    after, sample = _read(path), text.sample(_DOCUMENTS, seed)
    model = stored.model.reopen(base, device)
    calibration, tested = _split_documents(model, text, sample)
    held_out = HeldOut(prompts=trials.test, documents=tested)
    with stored_code(base.path, trust):
        base_box = Sandbox(IMPORTS)
    with stored_code(path.parent if is_finished(path.parent) else None, trust):
        edit_box = Sandbox(IMPORTS)
    with base_box, edit_box:
        programs = _opened(base_box, before, base.path / explained.PROGRAM), _opened(edit_box, after, path)
        training = _spelt_texts(model, trials.behaviour)
        edit = read_edit(*programs, training, _spelt_texts(model, trials.test))
        say(f"Writing the edit of {edit.summary} into the weights")
        sha256, original = weights_hash(model), copy_rows(model, [*edit.scales, *edit.writes])
        for head, factor in edit.scales.items():
            rows_of(model, head).mul_(factor)
        if edit.writes:
            write_neurons(model, edit, programs[0], trials.behaviour, _prompts_to_fit(trials, seed), calibration, seed)
        measured = measure(model, original, *programs, held_out)
    run.write_text(files.PROGRAM, after)
    run.write_text(files.BASE, before)
    run.write_text(files.TEST, held_out.model_dump_json())
    run.write_arrays(files.ORIGINAL, original)
    del model.fingerprint  # It was cached before the weights changed.
    entry = keep_model(run, stored.model.source(base), model, whatever_its_size=True)
    return EditRecord(
        **dict(measured),
        edit=edit,
        model=entry.model_copy(update={"name": stored.model.name}),
        original_sha256=sha256,
        text=TextSource(name=text.name, max_tokens=text.max_tokens),
        base_verdict=base.verdict,
    )


def _split_documents(model: LanguageModel, text: TextTask, sample: Sequence[str]) -> tuple[list[Ids], list[Ids]]:
    """Return the documents that shape the edit, and those that measure its cost. None is the start of another."""
    documents: list[Ids] = []
    for one in sample:
        ids = tuple(model.tokenizer.encode(one, min(text.max_tokens, model.max_positions)))
        if len(ids) > 1 and not model.tokenizer.starts_like_any(ids, documents):
            documents.append(ids)
    if len(documents) < _FEWEST_DOCUMENTS:
        raise UserError(
            f"{text.name} has {len(documents)} different documents of two tokens or more, and {_FEWEST_DOCUMENTS} are "
            "needed to tune an edit and to measure its cost."
        )
    return documents[: len(documents) // 4], documents[len(documents) // 4 :]


def _prompts_to_fit(trials: explained.HeldOutTrials, seed: int) -> list[Ids]:
    """Return texts that `explain` was fitted on, in a random order, without any on which the edit is measured."""
    tested = set(_texts(trials.test))
    texts = [ids for ids in dict.fromkeys([*_texts(trials.behaviour), *trials.used]) if ids not in tested]
    return [texts[at] for at in stream(seed, "edit prompts").permutation(len(texts))[:_PROMPTS]]


def _texts(pairs: Sequence[PromptPair]) -> list[Ids]:
    return [ids for pair in pairs for ids in (pair.ids, pair.counterfactual)]


def _spelt_texts(model: LanguageModel, pairs: Sequence[PromptPair]) -> list[Tokens]:
    """Return the prompts and their counterfactuals, as programs read them."""
    return list(map(model.tokenizer.strings, _texts(pairs)))


def _read(path: Path) -> str:
    return read_text(path, explained.MAX_PROGRAM_BYTES, key=None)


def _opened(box: Sandbox, source: str, path: Path) -> OpenCircuit:
    try:
        circuit = OpenCircuit(box, source)
        circuit.parts([["a", " b"]], {})
    except ProgramError as error:
        raise UserError(f"{path} is no circuit program with a function `circuit`: it {error.reason}") from None
    return circuit
