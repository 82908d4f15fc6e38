"""Holds the recorded trials as padded tensors, in batches that are small enough for the processor's cache.

Throughout the search, shapes use T for trials, n for tokens, m for a trial's distinct tokens and C for its candidate
next tokens. The axis after T is always the trial's three runs: prompt, variation and patched. Sequences are padded on
the left, so the last row makes the prediction.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import torch

from w2c.circuitlib.operators import OPERATORS
from w2c.circuitlib.variables import CircuitRun
from w2c.explain.search.conditions import evaluate
from w2c.explain.trials import PATCHED, PROMPT, ROLES, VARIATION, RankedHead, Recording, Spell, roles_of
from w2c.fit.rules.rules import Condition
from w2c.headlib.tagging import plain
from w2c.models.sites import Head

# The weight spread over all rows, against 1 for those that matter. Without it, a rule could rely on anything that the
# important rows share.
_ANY_ROW = 0.5
_PAIRS_PER_BATCH = 100_000  # The most query-key pairs (T × n × n) in one run of a batch.


class TrialData:
    """The train or validation trials, in batches. `heads` are those whose attention was recorded, in that order."""

    def __init__(self, recording: Recording, heads: Sequence[RankedHead], spell: Spell, table: Mapping[str, str]):
        self.trials, self.heads, self.spell, self.table = recording.trials, heads, spell, table
        self.slots = {head.head: slot for slot, head in enumerate(heads)}
        self.read = cache(lambda ids: CircuitRun(spell(ids), (), {}))
        size = max(_PAIRS_PER_BATCH // max(len(trial.prompt) for trial in self.trials) ** 2, 1)
        self.batches = [TrialBatch(self, recording, slice(at, at + size)) for at in range(0, len(self.trials), size)]
        # The sums of squares of the model's response, patching effects and logits, which normalise the loss.
        self.scales = sum(batch.targets.square().sum(dim=(0, 2)) for batch in self.batches) + torch.tensor(1e-9)

    def strengths(self, heads: Sequence[Head]) -> torch.Tensor:
        """Return the absolute attributions of these heads, scaled to add up to 1."""
        sizes = torch.tensor([abs(self.heads[self.slots[head]].effect) + 1e-9 for head in heads])
        return sizes / sizes.sum()

    def role_shares(self, heads: Sequence[Head]) -> torch.Tensor:
        """Return how these heads' effect divides among the roles of positions (roles,)."""
        sizes = torch.tensor([self.heads[self.slots[head]].by_role for head in heads]).abs() + 1e-12
        return self.strengths(heads) @ (sizes / sizes.sum(dim=1, keepdim=True))


class TrialBatch:
    """Some trials as tensors: the model's attention and logits, and cached values of conditions and operators."""

    def __init__(self, data: TrialData, recording: Recording, chosen: slice) -> None:
        self._data, trials = data, recording.trials[chosen]
        self.size, self.width = len(trials), max(len(trial.prompt) for trial in trials)
        runs = [(trial.prompt, trial.variation, trial.prompt) for trial in trials]
        numbers = {ids: at for at, ids in enumerate(dict.fromkeys(ids for three in runs for ids in three))}
        self._sequences, self._which = list(numbers), torch.tensor([[numbers[ids] for ids in three] for three in runs])
        self._vocabularies = [list(dict.fromkeys(trial.prompt + trial.variation)) for trial in trials]
        self._candidates = [trial.candidates for trial in trials]
        self._evaluated: dict[Condition, torch.Tensor] = {}
        self._values: dict[tuple[Condition, bool], torch.Tensor] = {}
        self._targets: dict[tuple[tuple[Head, ...], bool], tuple[torch.Tensor, torch.Tensor]] = {}
        self._operators: dict[tuple[str, bool | None], torch.Tensor] = {}

        first = torch.tensor([self.width - len(trial.prompt) for trial in trials])[:, None, None, None]
        keys = torch.arange(self.width)
        self.visible = (keys <= keys[:, None]) & ((keys >= first) | (keys == keys[:, None]))  # (T, 1, n, n)
        self.mask = torch.zeros(self.visible.shape).masked_fill(~self.visible, -torch.inf)
        self.ordinary = (keys > first).float()  # (T, 1, 1, n): 1 unless the key is padding or the first token.
        roles = _stack([np.eye(ROLES)[:, roles_of(trial.slots, len(trial.prompt))] for trial in trials], ends=1).mT
        roles *= self.ordinary[:, 0].mT
        self._role_rows = roles / roles.sum(dim=1, keepdim=True).clamp(min=1)  # (T, n, roles)
        self.patched = torch.tensor([[head.name in trial.group for head in data.heads] for trial in trials]).float()
        self.attention = _stack(recording.attention[chosen], ends=2, dtype=np.float16)  # (T, 3, heads, n, n)
        # (T, 3, n, m): which token stands at each position, and which are the same word as that.
        self.tokens = _stack(
            [np.equal.outer(three, own).swapaxes(1, 2) for three, own in zip(runs, self._vocabularies, strict=True)],
            ends=1,
        ).mT
        words = [np.array(list(map(plain, data.spell(own))), object) for own in self._vocabularies]
        self.words = self.tokens @ _stack([np.equal.outer(own, own) for own in words])[:, None]
        self._valid = _stack([np.ones((1, len(own))) for own in self._candidates])  # (T, 1, C)
        self.targets = self.effects(_stack(recording.logits[chosen]))

    def effects(self, logits: torch.Tensor) -> torch.Tensor:
        """Turn logits (T, 3, C) into the three fitted quantities: response, patching effect and centred logits."""
        mean = (logits * self._valid).sum(dim=-1, keepdim=True) / self._valid.sum(dim=-1, keepdim=True)
        centred = (logits - mean) * self._valid
        own = centred[:, PROMPT]
        return torch.stack([centred[:, VARIATION] - own, centred[:, PATCHED] - own, own], dim=1)

    def real_attention(self, heads: tuple[Head, ...]) -> torch.Tensor:
        """Return the model's attention (T, 3, n, n), averaged over `heads` by the size of their effects."""
        slots = [self._data.slots[head] for head in heads]
        return torch.einsum("trhij,h->trij", self.attention[:, :, slots].float(), self._data.strengths(heads))

    def row_weights(self, heads: tuple[Head, ...]) -> torch.Tensor:
        """Return how much each row matters for `heads` (T, n). The rows of one role divide that role's share."""
        return self._role_rows @ self._data.role_shares(heads)

    def fitted_rows(self, heads: tuple[Head, ...]) -> torch.Tensor:
        """Return `row_weights`, plus some weight on every row if the heads act before the last position."""
        weights, anywhere = self.row_weights(heads), self.ordinary[:, 0, 0]
        return weights + _ANY_ROW * (1 - weights[:, -1:]) * anywhere / anywhere.sum(dim=1, keepdim=True)

    def attention_target(self, heads: tuple[Head, ...], last: bool) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the model's attention (T, 3, rows, n), and the weights of its rows (T, rows, 1)."""
        if (heads, last) not in self._targets:
            rows = slice(-1 if last else 0, None)
            self._targets[heads, last] = (
                self.real_attention(heads)[:, :, rows].clone(),
                self.row_weights(heads)[:, rows, None],
            )
        return self._targets[heads, last]

    def value(self, condition: Condition, last: bool) -> torch.Tensor:
        """Return a condition on the text, which broadcasts to (T, 3, n, n), or with `last` only its last row."""
        if (condition, last) not in self._values:
            values = self._by_sequence(condition)
            self._values[condition, last] = (values[:, -1:] if last else values)[self._which]
        return self._values[condition, last]

    def value_on_rows(self, condition: Condition, index: tuple[torch.Tensor, ...]) -> torch.Tensor:
        """Return a condition on the text for the rows that `index` picks by trial, run and query."""
        return self._by_sequence(condition).expand(-1, self.width, self.width)[self._which[index[:2]], index[2]]

    def _by_sequence(self, condition: Condition) -> torch.Tensor:
        if condition not in self._evaluated:
            data = self._data
            found = [evaluate(condition, data.read(ids), data.table) for ids in self._sequences]
            self._evaluated[condition] = _stack(found, ends=2)
        return self._evaluated[condition]

    def operator(self, name: str, space: bool | None) -> torch.Tensor:
        """Return the score that fetching each token gives each candidate under this output operator (T, m, C)."""
        if (name, space) not in self._operators:
            spell, argument = self._data.spell, self._data.table if name == "lookup" else space
            tokens, outputs = (
                sorted({one for own in lists for one in own}) for lists in (self._vocabularies, self._candidates)
            )
            texts = spell(outputs)
            raised = [OPERATORS[name].of_token(token, argument) for token in spell(tokens)]
            matrix = np.array(
                [[scores.get(text, 0) for text in texts] if scores else np.zeros(len(texts)) for scores in raised]
            )
            self._operators[name, space] = _stack(
                [
                    matrix[np.ix_(np.searchsorted(tokens, own), np.searchsorted(outputs, candidates))]
                    for own, candidates in zip(self._vocabularies, self._candidates, strict=True)
                ]
            )
        return self._operators[name, space]


def _stack(arrays: Sequence[np.ndarray], ends: int = 0, dtype: type = np.float32) -> torch.Tensor:
    """Stack arrays of unequal shapes, padding with zeros in front on the last `ends` axes and behind on the others."""
    shape = np.max([array.shape for array in arrays], axis=0)
    stacked: np.ndarray = np.zeros((len(arrays), *shape), dtype)
    for row, array in zip(stacked, arrays, strict=True):
        front = array.ndim - ends
        row[tuple(slice(size) if axis < front else slice(-size, None) for axis, size in enumerate(array.shape))] = array
    return torch.from_numpy(stacked)
