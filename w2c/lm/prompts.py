"""Prompts as token ids, checked against a model, and the model's logits at their ends."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from w2c.lm.attention import Edit, OutputEdit
from w2c.lm.batches import chunks, padded
from w2c.lm.model import LanguageModel
from w2c.lm.pairs import Ids, PromptPair, complete_pairs
from w2c.runs.errors import UserError
from w2c.runs.seeds import stream
from w2c.tasks.prompts.base import Answer, Prompt, PromptTask

MAX_TOKENS = 128
FEWEST_PROMPTS = 20  # Fewer cannot be split into prompts to fit, to choose and to test.
_LOOKALIKE = re.compile("[\u00a0\u202f\u200b‘’“”\u0300-\u036f]")  # Special spaces, curly quotes, loose accents.
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # JSON can spell half of an emoji, and tokenizers crash on it.
_SPACE_PROBES = 16
_FAR_LIKELIER = 2.3  # In nats: ten times as likely.


@dataclass(frozen=True)
class EncodedPrompts:
    """The usable prompts, each with a counterfactual and rivals, and what the user should know about the rest."""

    pairs: list[PromptPair]
    left_out: int
    notes: list[str]


class _UnusableError(Exception):
    """Its arguments are the kind of fault, and the details."""


def encode_prompts(task: PromptTask, model: LanguageModel, seed: int) -> EncodedPrompts:
    """Tokenise the task's prompts. Those that cannot be used are counted by cause, with the first of each named."""
    if not (model.causal and model.predicts_tokens):
        raise UserError(f"{model.name} does not predict the next token, so it cannot answer prompts. Name a decoder.")
    words = model.tokenizer
    prompts = task.read(seed, lambda text: words.strings(words.encode(text)[len(words.opening) :]))
    id_of = {text: token for token, text in enumerate(words.strings(range(len(words.backend))))}
    pairs: dict[Ids, PromptPair] = {}
    faults: dict[str, list[str]] = defaultdict(list)
    for prompt in prompts:
        try:
            pair = _encode(prompt, model, id_of)
            if pair.ids in pairs:
                raise _UnusableError("a prompt that came before", f"the same as {pairs[pair.ids].place}")
            pairs[pair.ids] = pair
        except _UnusableError as error:
            faults[error.args[0]].append(f"{prompt.place}: {error.args[1]}")
    complete, alone = complete_pairs(list(pairs.values()), stream(seed, "counterfactuals"))
    for pair in alone:
        if pair.counterfactual:
            faults["no rival"].append(f"{pair.place}: no other prompt has another answer. Give one in the field wrong")
        else:
            faults["no counterfactual"].append(f"{pair.place}: no prompt of its length has another answer. Give one")
    notes = [f"{len(found)} of {len(prompts)} left out for {kind}. {found[0]}." for kind, found in faults.items()]
    if len(complete) < FEWEST_PROMPTS:
        shortage = f"{task.name} has {len(complete)} usable prompts, and at least {FEWEST_PROMPTS} are needed."
        raise UserError(" ".join([shortage, *notes]))
    if made := [pair for pair in complete if not pairs[pair.ids].counterfactual]:
        example = " -> ".join(repr(text_of(model, ids)) for ids in (made[0].ids, made[0].counterfactual))
        notes.append(f"Counterfactuals were made for {len(made)} prompts, such as {example}.")
    notes += _typography_warnings(prompts)
    return EncodedPrompts(complete, len(prompts) - len(complete), notes + _space_warnings(model, complete, id_of))


def text_of(model: LanguageModel, ids: Sequence[int]) -> str:
    return str(model.tokenizer.backend.decode(ids[len(model.tokenizer.opening) :]))


def _encode(prompt: Prompt, model: LanguageModel, id_of: dict[str, int]) -> PromptPair:
    longest = min(MAX_TOKENS, model.max_positions)
    texts = (prompt.text, prompt.counterfactual, *prompt.answers, *prompt.rivals)
    if half := _SURROGATE.search("".join(text for text in texts if isinstance(text, str))):
        raise _UnusableError("a broken character", f"{half[0]!a} is only half of one")
    ids, other = (
        tuple(model.tokenizer.encode(text, longest + 1)) if text else ()
        for text in (prompt.text, prompt.counterfactual)
    )
    if not 2 <= len(ids) <= longest:
        raise _UnusableError("their length", f"a prompt must have from 2 to {longest} tokens")
    if other and len(other) != len(ids):
        own, its = (len(one) - len(model.tokenizer.opening) for one in (ids, other))
        more = " or more" * (len(other) > longest)
        raise _UnusableError("unequal lengths", f"the prompt has {own} tokens, its counterfactual {its}{more}")
    if other == ids:
        raise _UnusableError("a counterfactual that is the prompt", "the two have the same tokens")
    answers, rivals = (
        tuple(dict.fromkeys(_token(answer, model, id_of) for answer in given))
        for given in (prompt.answers, prompt.rivals)
    )
    if both := set(answers) & set(rivals):
        raise _UnusableError("a rival that is an answer", f"{model.tokenizer.strings(list(both))[0]!r} is both")
    return PromptPair(prompt.place, ids, other, answers, rivals)


def _token(answer: Answer, model: LanguageModel, id_of: dict[str, int]) -> int:
    words = model.tokenizer
    if isinstance(answer, int):
        if answer >= len(words.backend):
            raise _UnusableError("an unknown token id", f"{model.name} has no token {answer}")
        return answer
    if answer not in id_of:
        pieces = words.strings(words.encode(answer)[len(words.opening) :])
        hint = f", while {' ' + answer!r} is one token" if f" {answer}" in id_of else ""
        raise _UnusableError("an answer of several tokens", f"{answer!r:.60} is {pieces!r:.80}{hint}")
    return id_of[answer]


def _typography_warnings(prompts: Sequence[Prompt]) -> list[str]:
    """Editors put these in unasked, and they look like the plain signs, but a model reads other tokens."""
    found = [
        (one.place, sign[0]) for one in prompts if (sign := _LOOKALIKE.search(one.text + (one.counterfactual or "")))
    ]
    return [
        f"{len(found)} prompts have a sign that is not the plain one it looks like, and are used as written: "
        f"{unicodedata.name(sign).lower()} in {place}."
        for place, sign in found[:1]
    ]


def _space_warnings(model: LanguageModel, pairs: Sequence[PromptPair], id_of: dict[str, int]) -> list[str]:
    """The commonest slip in a prompts file is a space on the wrong side of the cut between prompt and answer."""
    spell, notes = model.tokenizer.strings, []
    if trailing := [pair for pair in pairs if spell(pair.ids)[-1] == " " and spell(pair.answers)[0].strip().isalpha()]:
        notes.append(f"{len(trailing)} prompts end in a space, which belongs on the answer: {trailing[0].place}.")
    bare = [pair for pair in pairs if f" {spell(pair.answers)[0]}" in id_of][:_SPACE_PROBES]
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


def final_logits(
    model: LanguageModel, sequences: Sequence[Ids], edit: Edit | None = None, edit_outputs: OutputEdit | None = None
) -> torch.Tensor:
    """The log-probabilities (sequences, vocabulary) of the token after each sequence, from one padded batch."""
    hidden = model.hidden(padded(sequences, causal=True), edit, edit_outputs)
    return model.log_probabilities(hidden[range(len(sequences)), [len(ids) - 1 for ids in sequences]])


def candidate_logits(model: LanguageModel, sequences: Sequence[Ids], candidates: Sequence[Ids]) -> list[np.ndarray]:
    """For each sequence, the log-probabilities of its own candidates."""
    found: list[np.ndarray] = []
    for chunk in chunks(sequences):
        logits = final_logits(model, sequences[chunk]).cpu().numpy()
        found += [row[list(tokens)] for row, tokens in zip(logits, candidates[chunk], strict=True)]
    return found
