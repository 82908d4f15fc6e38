"""Tokenises prompts, checks them against a model, and reads the model's next-token logits on them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from w2c.models.patching import ForwardResult, Patch
from w2c.models.pretrained.batches import chunks, padded
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair, complete_pairs
from w2c.models.pretrained.words import at_first_difference, continuations, in_step, with_whole_words
from w2c.models.sites import Site
from w2c.runs.errors import UserError
from w2c.runs.progress import say
from w2c.runs.seeds import stream
from w2c.tasks.prompts.base import Answer, Prompt, PromptTask
from w2c.tasks.prompts.file import PromptFile

MAX_TOKENS = 128  # The length of the longest prompt that is used.
FEWEST_PROMPTS = 20  # Fewer cannot be split into prompts to fit, to choose and to test.
_FEWEST_TEXTS = 7  # Pairs that share a text stay on one side of the split, and each side needs some.
_LOOKALIKE = re.compile("[\u00a0\u202f\u200b‘’“”\u0300-\u036f]")  # Special spaces, curly quotes, loose accents.
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # JSON can spell half of an emoji, and tokenizers crash on it.
_PROBES = 16  # The model reads about this many prompts to check their answers.
_FAR_LIKELIER = 2.3  # A gap of this many nats is a factor of ten.
_IMPLAUSIBLE = 6.9  # A token this many nats below the model's own choice is a thousand times less likely.


@dataclass(frozen=True)
class EncodedPrompts:
    """The usable prompts, each with a counterfactual and rivals, and what the user should know about the rest.

    The notes go into `metrics.json` and onto the page, so they hold no text from a row that was left out.
    """

    pairs: list[PromptPair]
    left_out: int
    notes: list[str]


class _UnusableError(Exception):
    """A row cannot be used. The arguments are the kind of fault, and details that may quote the row."""


def encode_prompts(task: PromptTask, model: LanguageModel, seed: int, several_tokens: bool = False) -> EncodedPrompts:
    """Tokenise the task's prompts, and print a decoded example. Rows that cannot be used are counted by cause.

    With `several_tokens`, answers and slot words may have several tokens, as `words.py` describes.
    """
    if not (model.causal and model.predicts_tokens):
        raise UserError(f"{model.name} does not predict the next token, so it cannot answer prompts. Name a decoder.")
    words = model.tokenizer
    prompts = task.read(seed, lambda text: words.strings(words.encode(text)[len(words.opening) :]))
    _check_token_ids(prompts, model)
    id_of = {text: token for token, text in enumerate(words.strings(range(len(words.backend))))}
    first_only = isinstance(task, PromptFile) and task.first_pair_only
    pairs: dict[object, PromptPair] = {}
    faults: dict[str, list[tuple[str, str]]] = defaultdict(list)  # For each kind, the rows' places and details.
    encoded, longer = [], set()  # The second holds the places of the rows with an answer of several tokens.
    for prompt in prompts:
        try:
            encoded.append(_encode(prompt, model, id_of, several_tokens))
        except _UnusableError as error:
            faults[error.args[0]].append((prompt.place, error.args[1]))
        if any(isinstance(answer, str) and answer not in id_of for answer in (*prompt.answers, *prompt.rivals)):
            longer.add(prompt.place)
    mended = in_step(encoded, words.strings, stream(seed, "words in step")) if several_tokens else encoded
    for pair in mended:
        try:
            _check_lengths(pair, model)
            key = pair.ids if first_only else (pair.ids, pair.counterfactual, pair.answers, pair.rivals)
            if key in pairs:
                raise _UnusableError("a prompt that came before", f"the same as {pairs[key].place}")
            pairs[key] = pair
        except _UnusableError as error:
            faults[error.args[0]].append((pair.place, error.args[1]))
    complete, alone = complete_pairs(list(pairs.values()), stream(seed, "counterfactuals"))
    for pair in alone:
        if pair.counterfactual:
            faults["no rival"].append((pair.place, "no other prompt has another answer. Give one in the field wrong"))
        else:
            faults["no counterfactual"].append((pair.place, "no prompt of its length has another answer. Give one"))
    firsts = {f"{len(found)} of {len(prompts)} left out for {kind}": found[0] for kind, found in faults.items()}
    for count, (place, detail) in firsts.items():  # Only the terminal quotes a row, since pages show errors too.
        say(f"{count}. {place}: {detail}.")
    notes = [f"{count}. The first is {place}." for count, (place, _) in firsts.items()]
    _check_enough(task, complete, notes)
    say(f"Read {len(complete)} prompts, such as {_decoded(model, complete[0])}.")
    unusable = set(alone)
    notes += _made_notes(model, [pair for pair in pairs.values() if pair not in unusable], complete)
    changed = {new.place for old, new in zip(encoded, mended, strict=True) if new is not old}
    notes += _length_notes(model, complete, longer, changed)
    notes += _typography_warnings(prompts) + _space_warnings(model, complete, id_of)
    for note in notes[len(firsts) :]:
        say(note)
    complete = with_whole_words(complete, words.strings) if several_tokens else complete
    return EncodedPrompts(complete, len(prompts) - len(complete), notes)


def text_of(model: LanguageModel, ids: Sequence[int]) -> str:
    """Return the text of `ids`, without the tokens that the tokenizer puts before every text."""
    return str(model.tokenizer.backend.decode(ids[len(model.tokenizer.opening) :]))


def _decoded(model: LanguageModel, pair: PromptPair) -> str:
    """Describe a pair as the model reads it."""
    prompt, counterfactual = (text_of(model, ids) for ids in (pair.ids, pair.counterfactual))
    answer, wrong = (_spelled(model, tokens) for tokens in (pair.answers, pair.rivals))
    return f"{prompt!r} (counterfactual {counterfactual!r}, answer {answer}, wrong answer {wrong})"


def _spelled(model: LanguageModel, tokens: Sequence[int]) -> str:
    return repr(model.tokenizer.strings(tokens)[0]) + (f" and {len(tokens) - 1} more" if len(tokens) > 1 else "")


def _check_enough(task: PromptTask, pairs: Sequence[PromptPair], notes: Sequence[str]) -> None:
    if len(pairs) < FEWEST_PROMPTS:
        shortage = f"{len(pairs)} usable prompts, and at least {FEWEST_PROMPTS} are needed."
    elif (texts := len({pair.ids for pair in pairs})) < _FEWEST_TEXTS:
        shortage = f"only {texts} different prompt texts, and at least {_FEWEST_TEXTS} are needed to hold some out."
    else:
        return
    raise UserError(" ".join([f"{task.name} has {shortage}", *notes]))


def _made_notes(model: LanguageModel, given: Sequence[PromptPair], complete: Sequence[PromptPair]) -> list[str]:
    """Say how many counterfactuals and rivals w2c made, with an example. `complete` is `given`, filled in."""
    made = {
        "Counterfactuals": [new for old, new in zip(given, complete, strict=True) if not old.counterfactual],
        "Wrong answers": [new for old, new in zip(given, complete, strict=True) if not old.rivals],
    }
    return [
        f"{part} were made for {len(pairs)} prompts, such as {_decoded(model, pairs[0])}."
        for part, pairs in made.items()
        if pairs
    ]


def _length_notes(model: LanguageModel, pairs: Sequence[PromptPair], longer: set[str], changed: set[str]) -> list[str]:
    """Say how the rows at the places `longer` are scored, and that those at `changed` have another counterfactual."""
    kinds = {
        "answers of several tokens, and are scored at the first that tells them from the wrong ones": longer,
        "a counterfactual of another length, which got a word of the right length from another row": changed,
    }
    return [
        f"{len(found)} prompts have {kind}, such as {_decoded(model, found[0])}."
        for kind, places in kinds.items()
        if (found := [pair for pair in pairs if pair.place in places])
    ]


def _check_token_ids(prompts: Sequence[Prompt], model: LanguageModel) -> None:
    """Refuse answers that are given as the token ids of another tokenizer.

    One sign is an id beyond the vocabulary. The other is that, for most prompts, the ids neither stand in the prompt
    nor are a continuation that the model finds plausible.
    """
    vocabulary, longest = len(model.tokenizer.backend), min(MAX_TOKENS, model.max_positions)
    given = [
        (prompt, [token for token in (*prompt.answers, *prompt.rivals) if isinstance(token, int)]) for prompt in prompts
    ]
    given = [(one, tokens) for one, tokens in given if tokens and one.text and not _SURROGATE.search(one.text)]
    if beyond := [(one, max(tokens)) for one, tokens in given if max(tokens) >= vocabulary]:
        sign = f"{beyond[0][0].place} has the id {beyond[0][1]}, and {model.name} has only {vocabulary:,} tokens"
    else:
        probes = given[:: max(len(given) // _PROBES, 1)]
        texts = [tuple(model.tokenizer.encode(one.text, longest)) for one, _ in probes]
        gaps = [
            0.0 if set(tokens) & set(ids) else float(logits.max() - logits[tokens].max())
            for (_, tokens), ids in zip(probes, texts, strict=True)
            for logits in (run_prompts(model, [ids]).output if ids else ())
        ]
        if not gaps or np.median(gaps) < _IMPLAUSIBLE:
            return
        sign = f"{model.name} finds them over a thousand times less likely than its own choice"
    examples = [
        f" After {one.text!r:.200}, the id {tokens[0]} reads {_spelled(model, tokens[:1])}."
        for one, tokens in given
        if tokens[0] < vocabulary
    ]
    raise UserError(
        f"The answers' token ids seem to be another tokenizer's: {sign}.{''.join(examples[:1])} "
        "Give the answers as text, in the fields answer and wrong, or name the model that the ids belong to."
    )


def _encode(prompt: Prompt, model: LanguageModel, id_of: dict[str, int], several_tokens: bool) -> PromptPair:
    """Tokenise one row, or raise _UnusableError with the reason why it is left out."""
    if not (prompt.text and prompt.answers):
        raise _UnusableError("a blank cell", f"it has no {'answer' if prompt.text else 'prompt'}")
    longest = min(MAX_TOKENS, model.max_positions)
    texts = (prompt.text, prompt.counterfactual, *prompt.answers, *prompt.rivals)
    if half := _SURROGATE.search("".join(text for text in texts if isinstance(text, str))):
        raise _UnusableError("a broken character", f"{half[0]!a} is only half of one")
    ids, other = (
        tuple(model.tokenizer.encode(text, longest + 1)) if text else ()
        for text in (prompt.text, prompt.counterfactual)
    )
    if other == ids:
        raise _UnusableError("a counterfactual that is the prompt", "the two have the same tokens")
    right, wrong = (
        [_tokens(answer, prompt.text, model, id_of, several_tokens) for answer in given]
        for given in (prompt.answers, prompt.rivals)
    )
    if both := set(right) & set(wrong):
        raise _UnusableError("a rival that is an answer", f"{''.join(model.tokenizer.strings(min(both)))!r} is both")
    if not (parted := at_first_difference(right, wrong)):
        detail = f"no token tells {prompt.answers[0]!r:.60} from {prompt.rivals[0]!r:.60}. Add what follows to both"
        raise _UnusableError("an answer and a rival of which one begins the other", detail)
    shared, answers, rivals = parted
    if not 2 <= len(ids) <= longest - len(shared):
        raise _UnusableError("their length", f"a prompt must have from 2 to {longest} tokens")
    pair = PromptPair(prompt.place, ids + shared, other and other + shared, answers, rivals, prompt.group)
    return replace(pair, joined=tuple(continuations(pair.ids, model.tokenizer.strings))) if several_tokens else pair


def _check_lengths(pair: PromptPair, model: LanguageModel) -> None:
    if pair.counterfactual and len(pair.counterfactual) != len(pair.ids):
        own, its = (len(text) - len(model.tokenizer.opening) for text in (pair.ids, pair.counterfactual))
        more = " or more" if len(pair.counterfactual) > min(MAX_TOKENS, model.max_positions) else ""
        raise _UnusableError("unequal lengths", f"the prompt has {own} tokens, its counterfactual {its}{more}")


def _tokens(answer: Answer, text: str, model: LanguageModel, id_of: dict[str, int], several_tokens: bool) -> Ids:
    """Return the tokens of an answer as it follows `text`. One that a leading space would make one token is refused."""
    words = model.tokenizer
    if isinstance(answer, int) or answer in id_of:
        return (answer if isinstance(answer, int) else id_of[answer],)
    before, whole = words.encode(text), words.encode(text + answer)
    found = whole[len(before) :] if whole[: len(before)] == before else []
    hint = f", while {' ' + answer!r} is one token" if f" {answer}" in id_of else ""
    if several_tokens and found and not hint:
        return tuple(found)
    pieces = words.strings(words.encode(answer)[len(words.opening) :])
    if several_tokens and not hint:
        raise _UnusableError("an answer that merges with its prompt", f"{answer!r:.60} may need a leading space")
    raise _UnusableError("an answer of several tokens", f"{answer!r:.60} is {pieces!r:.80}{hint}")


def _typography_warnings(prompts: Sequence[Prompt]) -> list[str]:
    """Warn of signs that editors insert unasked. They look like plain ones, but the model reads other tokens."""
    found = [
        (prompt.place, sign[0])
        for prompt in prompts
        if (sign := _LOOKALIKE.search(prompt.text + (prompt.counterfactual or "")))
    ]
    return [
        f"{len(found)} prompts have a sign that is not the plain one it looks like, and are used as written: "
        f"{unicodedata.name(sign).lower()} in {place}."
        for place, sign in found[:1]
    ]


def _space_warnings(model: LanguageModel, pairs: Sequence[PromptPair], id_of: dict[str, int]) -> list[str]:
    """Warn of the commonest slip in a prompts file: a missing or misplaced space between prompt and answer."""
    spell, notes = model.tokenizer.strings, []
    if trailing := [pair for pair in pairs if spell(pair.ids)[-1] == " " and spell(pair.answers)[0].strip().isalpha()]:
        notes.append(f"{len(trailing)} prompts end in a space, which belongs on the answer: {trailing[0].place}.")
    bare = [pair for pair in pairs if f" {spell(pair.answers)[0]}" in id_of][:_PROBES]
    forms = [(pair.answers[0], id_of[f" {spell(pair.answers)[0]}"]) for pair in bare]
    gaps = [spaced - written for written, spaced in candidate_logits(model, [pair.ids for pair in bare], forms)]
    if gaps and np.median(gaps) > _FAR_LIKELIER:
        worst = int(np.argmax(gaps))
        written, spaced = spell(forms[worst])
        notes.append(
            f"Answers are used as written, but the model finds a leading space far likelier: "
            f"{spaced!r} rather than {written!r} in {bare[worst].place}."
        )
    return notes


def run_prompts(
    model: LanguageModel, sequences: Sequence[Ids], patch: Patch | None = None, record: Iterable[Site] = ()
) -> ForwardResult:
    """Run one padded batch. Return its next-token log-probabilities (sequences, vocabulary) and the recorded sites."""
    hidden, recorded = model.run(padded(sequences, causal=True), patch, record)
    last = hidden[range(len(sequences)), [len(ids) - 1 for ids in sequences]]
    return ForwardResult(model.log_probabilities(last), recorded)


def candidate_logits(model: LanguageModel, sequences: Sequence[Ids], candidates: Sequence[Ids]) -> list[np.ndarray]:
    """Return, for each sequence, the next-token log-probabilities of its own candidates."""
    found: list[np.ndarray] = []
    for chunk in chunks(sequences):
        logits = run_prompts(model, sequences[chunk]).output.cpu().numpy()
        found += [row[list(tokens)] for row, tokens in zip(logits, candidates[chunk], strict=True)]
    return found
