"""Holds the recorded trials as padded tensors, in batches that are small enough for the processor's cache.

Throughout the search, shapes use T for variations, n for tokens, m for the distinct tokens of a variation and its
prompt, and C for their candidate next tokens. The axis after T has the R runs: the prompt, the variation, and then one
for each trial that patches heads. What patching cannot change has only the first two. Sequences are padded on the left,
so the last row makes the prediction.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from w2c.circuitlib.operators import OPERATORS
from w2c.circuitlib.tables import matches
from w2c.circuitlib.variables import CircuitRun
from w2c.explain.circuit import HeadGroup
from w2c.explain.search.conditions import evaluate
from w2c.explain.trials import PATCHED, PROMPT, ROLES, VARIATION, RankedHead, Recording, Spell, Trial, roles_of
from w2c.fit.rules.rules import Condition
from w2c.headlib.tagging import plain
from w2c.models.sites import Head

# The kinds of effect that a run shows. ALONE + k is that of patching the k-th head group alone.
LOGITS, RESPONSE, DISTRACTED, MIXED, ALONE = range(5)

# The weight spread over all rows, against 1 for those that matter. Without it, a rule could rely on anything that the
# important rows share.
_ANY_ROW = 0.5
_PAIRS_PER_BATCH = 60_000  # The most query-key pairs (T × n × n) in one run of a batch.


class _Case(NamedTuple):
    """All that was recorded on one variation of one prompt."""

    trial: Trial
    patched: list[tuple[str, ...]]
    kinds: list[int]  # One for each run, as in the next two.
    logits: list[np.ndarray]
    attention: list[np.ndarray]
    sources: np.ndarray | None = None

    def traced(self, sources: np.ndarray) -> "_Case":
        """Return the two unpatched runs, with their source attention."""
        return _Case(self.trial, [], self.kinds[:PATCHED], self.logits[:PATCHED], self.attention[:PATCHED], sources)


class TrialData:
    """The train or validation trials, in batches. A trial that patches nothing counts as a distractor.

    Args:
        recording: The trials and their results.
        heads: The heads whose attention was recorded, in that order.
        spell: Turns token ids into text.
        table: The program's lookup table.
        groups: The head groups that some of the trials patch alone.
        sources: The source attention (heads, queries, keys) on some of the trials, which are those of `traced`.
    """

    def __init__(
        self,
        recording: Recording,
        heads: Sequence[RankedHead],
        spell: Spell,
        table: Mapping[str, str],
        groups: Sequence[HeadGroup] = (),
        sources: Mapping[Trial, np.ndarray] | None = None,
    ) -> None:
        self.trials, self.heads, self.spell, self.table, self.groups = recording.trials, heads, spell, table, groups
        self.recording = recording
        self.slots = {head.head: slot for slot, head in enumerate(heads)}
        self.read = cache(lambda ids: CircuitRun(spell(ids), (), {}))
        self.words = cache(self._words)
        self.raised = cache(lambda name, space, token: OPERATORS[name].of_token(token, space))
        cases = _cases(recording, groups)
        self.batches = self._batched(list(cases.values()))
        self.traced = self._batched(
            [cases[one.prompt, one.variation].traced(found) for one, found in (sources or {}).items()]
        )
        self.size = len(cases)
        self.patches = max(sum(len(case.patched) for case in cases.values()), 1)
        self.source_mass = sum(float(np.abs(attention).sum()) for attention in (sources or {}).values()) + 1e-9
        # For each kind of effect, the number of runs and the model's sum of squares, which normalise the loss.
        self.counts = torch.stack([self.by_kind(batch, torch.ones(batch.kinds.shape)) for batch in self.batches]).sum(
            dim=0
        )
        squares = [self.by_kind(batch, batch.targets.square().sum(dim=2)) for batch in self.batches]
        self.scales = torch.stack(squares).sum(dim=0) + 1e-9

    def by_kind(self, batch: "TrialBatch", values: torch.Tensor) -> torch.Tensor:
        """Return the sum of `values` (T, R) for each kind of effect."""
        return torch.zeros(ALONE + len(self.groups)).index_add(0, batch.kinds.flatten(), values.flatten())

    def strengths(self, heads: Sequence[Head]) -> torch.Tensor:
        """Return the absolute attributions of these heads, scaled to add up to 1."""
        sizes = torch.tensor([abs(self.heads[self.slots[head]].effect) + 1e-9 for head in heads])
        return sizes / sizes.sum()

    def role_shares(self, heads: Sequence[Head]) -> torch.Tensor:
        """Return how these heads' effect divides among the roles of positions (roles,)."""
        sizes = torch.tensor([self.heads[self.slots[head]].by_role for head in heads]).abs() + 1e-12
        return self.strengths(heads) @ (sizes / sizes.sum(dim=1, keepdim=True))

    def _batched(self, cases: Sequence[_Case]) -> list["TrialBatch"]:
        by_runs, batches = defaultdict(list), []
        for one in sorted(cases, key=lambda one: len(one.trial.prompt)):
            by_runs[len(one.kinds)].append(one)
        for alike in by_runs.values():
            count = -(-len(alike) * len(alike[-1].trial.prompt) ** 2 // _PAIRS_PER_BATCH)
            size = -(-len(alike) // count)
            batches += [TrialBatch(self, alike[at : at + size]) for at in range(0, len(alike), size)]
        return batches

    def _words(self, ids: tuple[int, ...]) -> list[tuple[str, tuple[str, ...]]]:
        """Return each token of a text, with what the table gives for it there."""
        text = self.read(ids)
        listed = matches(text.tokens, text.tags, self.table) if self.table else [[]] * len(ids)
        return list(zip(text.tokens, map(tuple, listed), strict=True))


def _cases(recording: Recording, groups: Sequence[HeadGroup]) -> dict[tuple[tuple[int, ...], ...], _Case]:
    """Gather the recorded trials by prompt and variation, so that they share their two unpatched runs."""
    alone = {frozenset(map(str, group.heads)): ALONE + at for at, group in enumerate(groups)}
    cases: dict[tuple[tuple[int, ...], ...], _Case] = {}
    for trial, logits, attention in zip(recording.trials, recording.logits, recording.attention, strict=True):
        unpatched = _Case(trial, [], [LOGITS, DISTRACTED], list(logits[:PATCHED]), list(attention[:PATCHED]))
        case = cases.setdefault((trial.prompt, trial.variation), unpatched)
        if trial.group and trial.candidates == case.trial.candidates:
            case.kinds[VARIATION] = RESPONSE
            case.kinds.append(alone.get(frozenset(trial.group), MIXED))
            case.patched.append(trial.group)
            case.logits.append(logits[PATCHED])
            case.attention.append(attention[PATCHED])
    return cases


class TrialBatch:
    """Variations with as many runs each: the model's attention and logits, and cached conditions and operators."""

    def __init__(self, data: TrialData, cases: Sequence[_Case]) -> None:
        self._data, self.trials = data, [case.trial for case in cases]
        trials = self.trials
        self.size, self.width, self.runs = len(trials), max(len(trial.prompt) for trial in trials), len(cases[0].kinds)
        self.text_of_run = torch.tensor([PROMPT, VARIATION, *[PROMPT] * (self.runs - PATCHED)])
        self.kinds = torch.tensor([case.kinds for case in cases])  # (T, R)
        texts = [(trial.prompt, trial.variation) for trial in trials]
        numbers = {ids: at for at, ids in enumerate(dict.fromkeys(ids for both in texts for ids in both))}
        self._sequences, self._which = list(numbers), torch.tensor([[numbers[ids] for ids in both] for both in texts])
        self._vocabularies = [list(dict.fromkeys(word for ids in both for word in data.words(ids))) for both in texts]
        self._evaluated: dict[Condition, torch.Tensor] = {}
        self._values: dict[tuple[Condition, bool], torch.Tensor] = {}
        self._operators: dict[tuple[str, bool | None], torch.Tensor] = {}
        self.real_attention, self.row_weights = cache(self._real_attention), cache(self._row_weights)
        self.cached: dict[object, tuple[torch.Tensor, ...]] = {}  # For the loss's targets.

        first = torch.tensor([self.width - len(trial.prompt) for trial in trials])[:, None, None, None]
        keys = torch.arange(self.width)
        self.visible = (keys <= keys[:, None]) & ((keys >= first) | (keys == keys[:, None]))  # (T, 1, n, n)
        self.mask = torch.zeros(self.visible.shape).masked_fill(~self.visible, -torch.inf)
        self.ordinary = (keys > first).float()  # (T, 1, 1, n): 1 unless the key is padding or the first token.
        roles = _stack([np.eye(ROLES)[:, roles_of(trial.slots, len(trial.prompt))] for trial in trials], ends=1).mT
        roles *= self.ordinary[:, 0].mT
        self._role_rows = roles / roles.sum(dim=1, keepdim=True).clamp(min=1)  # (T, n, roles)
        patched = [[[head.name in group for head in data.heads] for group in case.patched] for case in cases]
        self.patched = torch.tensor(patched).float().reshape(self.size, self.runs - PATCHED, len(data.heads))
        self.attention = _stack([np.array(case.attention) for case in cases], 2, np.float16)  # (T, R, heads, n, n)
        traced = [case.sources for case in cases if case.sources is not None]
        self.sources = _stack(traced, ends=2) if traced else None  # (T, heads, n, n)
        # (T, 2, n, m): which token stands at each position, and which are the same word as that.
        self.tokens = _stack(
            [
                np.eye(len(vocabulary))[[list(map(vocabulary.index, data.words(ids))) for ids in both]].swapaxes(1, 2)
                for both, vocabulary in zip(texts, self._vocabularies, strict=True)
            ],
            ends=1,
        ).mT.contiguous()
        words = [np.array([plain(token) for token, _ in vocabulary], object) for vocabulary in self._vocabularies]
        self.words = self.in_all_runs(self.tokens @ _stack([np.equal.outer(word, word) for word in words])[:, None])
        self._valid = _stack([np.ones((1, len(trial.candidates))) for trial in trials])  # (T, 1, C)
        self.targets = self.effects(_stack([np.array(case.logits) for case in cases]))

    def in_all_runs(self, values: torch.Tensor) -> torch.Tensor:
        """Return `values` for all R runs. If they are given for two, each patched run gets the prompt's."""
        return values.index_select(1, self.text_of_run) if values.shape[1] == PATCHED < self.runs else values

    def effects(self, logits: torch.Tensor) -> torch.Tensor:
        """Turn logits (T, R, C) into what is fitted: the prompt's centred logits, and each other run's change."""
        mean = (logits * self._valid).sum(dim=-1, keepdim=True) / self._valid.sum(dim=-1, keepdim=True)
        centred = (logits - mean) * self._valid
        return torch.cat([centred[:, :VARIATION], centred[:, VARIATION:] - centred[:, :VARIATION]], dim=1)

    def head_slots(self, heads: Sequence[Head]) -> list[int]:
        """Return where these heads lie on the axis of heads."""
        return [self._data.slots[head] for head in heads]

    def _real_attention(self, heads: tuple[Head, ...]) -> torch.Tensor:
        """Return the model's attention (T, R, n, n), averaged over `heads` by the size of their effects."""
        own = self.attention[:, :, self.head_slots(heads)].float()
        return torch.einsum("trhij,h->trij", own, self._data.strengths(heads))

    def _row_weights(self, heads: tuple[Head, ...]) -> torch.Tensor:
        """Return how much each row matters for `heads` (T, n). The rows of one role divide that role's share."""
        return self._role_rows @ self._data.role_shares(heads)

    def fitted_rows(self, heads: tuple[Head, ...]) -> torch.Tensor:
        """Return `row_weights`, plus some weight on every row if the heads act before the last position."""
        weights, anywhere = self.row_weights(heads), self.ordinary[:, 0, 0]
        return weights + _ANY_ROW * (1 - weights[:, -1:]) * anywhere / anywhere.sum(dim=1, keepdim=True)

    def value(self, condition: Condition, last: bool) -> torch.Tensor:
        """Return a condition on the text, which broadcasts to (T, 2, n, n), or with `last` only its last row."""
        if (condition, last) not in self._values:
            values = self._by_sequence(condition)
            self._values[condition, last] = (values[:, -1:] if last else values)[self._which]
        return self._values[condition, last]

    def value_on_rows(self, condition: Condition, index: tuple[torch.Tensor, ...]) -> torch.Tensor:
        """Return a condition on the text for the rows that `index` picks by variation, run and query."""
        texts = self._which[index[0], self.text_of_run[index[1]]]
        return self._by_sequence(condition).expand(-1, self.width, self.width)[texts, index[2]]

    def _by_sequence(self, condition: Condition) -> torch.Tensor:
        if condition not in self._evaluated:
            data = self._data
            found = [evaluate(condition, data.read(ids), data.table) for ids in self._sequences]
            self._evaluated[condition] = _stack(found, ends=2)
        return self._evaluated[condition]

    def operator(self, name: str, space: bool | None) -> torch.Tensor:
        """Return the score that fetching each token gives each candidate under this output operator (T, m, C)."""
        if (name, space) not in self._operators:
            data, matrices = self._data, []
            for vocabulary, trial in zip(self._vocabularies, self.trials, strict=True):
                texts, matrix = data.spell(trial.candidates), np.zeros((len(vocabulary), len(trial.candidates)))
                for row, (token, listed) in zip(matrix, vocabulary, strict=True):
                    if scores := dict.fromkeys(listed, 1.0) if name == "lookup" else data.raised(name, space, token):
                        row[:] = [scores.get(text, 0) for text in texts]
                matrices.append(matrix)
            self._operators[name, space] = _stack(matrices)
        return self._operators[name, space]


def _stack(arrays: Sequence[np.ndarray], ends: int = 0, dtype: type = np.float32) -> torch.Tensor:
    """Stack arrays of unequal shapes, padding with zeros in front on the last `ends` axes and behind on the others."""
    places: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for at, array in enumerate(arrays):
        places[array.shape].append(at)
    stacked: np.ndarray = np.zeros((len(arrays), *np.max(list(places), axis=0)), dtype)
    for shape, own in places.items():
        sides = (slice(size) if axis < len(shape) - ends else slice(-size, None) for axis, size in enumerate(shape))
        stacked[(own, *sides)] = [arrays[at] for at in own]
    return torch.from_numpy(stacked)
