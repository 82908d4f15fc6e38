"""Grows a hardened state head by state splitting: each state becomes several copies, which are trained by Baum-Welch.

The head's own table still says which state comes next, and only the choice among its copies is soft. So the copies can
learn what the head had forgotten, however many steps ago it happened.
"""

import numpy as np

from w2c.discrete.refit.state_edits import FittedTable

ROUNDS = 100  # The rounds of expectation-maximisation.
WINDOW = 32  # Longer traces are cut into windows, which may start in any copy.
# Windows with and without a wrong answer are sampled apart, or rare mistakes would be lost among them all.
MOST_WRONG, MOST_RIGHT = 300, 300
STAYING = 4.0  # How much more likely it is at first to stay in the same copy, so that copies can remember.
SMOOTHING = 1e-3  # Added to every count, so that no choice is ruled out.


def split(table: FittedTable, copies: int, rng: np.random.Generator) -> FittedTable:
    """Return a table with `copies` times as many states, whose transitions among the copies are trained."""
    (count, symbols), kinds = table.following.shape, len(table.traces.answer_values) + 1
    edges, answers, from_start = _windows(table, rng)
    seen = edges * kinds + answers + 1
    moves = rng.uniform(0.1, 1, (copies, copies, count * symbols)) + STAYING * np.eye(copies)[..., None]
    gives = np.pad(table.counts, ((0, 0), (0, 0), (1, 0))).reshape(-1, kinds) ** 0.5 + SMOOTHING
    gives = gives * rng.uniform(0.5, 1, (copies, *gives.shape))
    first = np.where(from_start, np.eye(copies)[:, :1], 1 / copies).astype(np.float32)
    for _ in range(ROUNDS):
        gives[..., 0] = 0
        gives /= gives.sum(axis=-1, keepdims=True)
        gives[..., 0] = 1  # A step with no answer speaks for no copy.
        chances = np.take(gives.reshape(copies, -1).astype(np.float32), seen, axis=1)
        steps = np.take((moves / moves.sum(axis=1, keepdims=True)).astype(np.float32), edges, axis=2)
        pairs = _pair_beliefs(first, steps * chances[:, None])
        moves = SMOOTHING + np.array(
            [[np.bincount(edges.ravel(), p.ravel(), count * symbols) for p in r] for r in pairs]
        )
        gives = SMOOTHING + np.array([np.bincount(seen.ravel(), p.ravel(), gives[0].size) for p in pairs.sum(axis=1)])
        gives = gives.reshape(copies, -1, kinds)
    chosen = moves.argmax(axis=1).reshape(copies, count, symbols)
    return FittedTable((table.following * copies + chosen).transpose(1, 0, 2).reshape(-1, symbols), table.traces)


def _windows(table: FittedTable, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the transitions and answers [step, window] of sampled windows, and which windows start a sequence."""
    length = table.edges.shape[1]
    width = min(WINDOW, length)
    edges, answers = (
        np.pad(values, ((0, 0), (0, -length % width)), constant_values=fill).reshape(-1, width)
        for values, fill in ((table.edges, 0), (table.traces.answers, -1))
    )
    wrong = np.any((table.answers.ravel()[edges] != answers) & (answers >= 0), axis=1)
    right = ~wrong & np.any(answers >= 0, axis=1)
    kept = np.r_[
        rng.permutation(np.flatnonzero(wrong))[:MOST_WRONG], rng.permutation(np.flatnonzero(right))[:MOST_RIGHT]
    ]
    return edges[kept].T.copy(), answers[kept].T.copy(), kept % -(-length // width) == 0


def _pair_beliefs(first: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the posterior of each move given the whole window, by the forward-backward algorithm.

    `steps` [copy, next copy, step, window] holds the joint probability of each move and that step's answer. It is
    overwritten with the result.
    """
    beliefs = [first]
    for step in range(steps.shape[2] - 1):
        ahead = (beliefs[-1][:, None] * steps[:, :, step]).sum(axis=0)
        beliefs.append(ahead / ahead.sum(axis=0))
    later = np.ones_like(first)
    for step in reversed(range(steps.shape[2])):
        joint = steps[:, :, step] * later
        later = joint.sum(axis=1)
        total = (beliefs[step] * later).sum(axis=0)
        steps[:, :, step], later = joint * (beliefs[step] / total)[:, None], later / later.sum(axis=0)
    return steps
