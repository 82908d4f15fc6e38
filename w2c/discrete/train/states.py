"""Defines the state head in torch while it is soft. Each entry of its two tables is an annealed choice."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from w2c.discrete.sizes import Size, Training
from w2c.discrete.train.population import Sampler
from w2c.discrete.train.traces import Traces

SOFT_STATES = 16  # A step's cost grows with the square of the states. The local search may add more of them.
WINDOWS, STEPS = 32, 16  # A batch has this many windows, of this many steps.
SHARPNESS = 3.3  # Scales the logits. A state that is drawn at every step cannot bear the full Gumbel noise.
STAYING = 0.45  # This is added to the initial logits of staying in a state, since most inputs leave it unchanged.


@dataclass(frozen=True)
class TraceBatch:
    """A batch of windows of consecutive steps, as tensors [window, step]."""

    symbols: Tensor
    answers: Tensor
    scored: Tensor
    from_start: Tensor  # [window]


class TraceBatches:
    """Draws windows from the training traces."""

    def __init__(self, space: Traces, device: torch.device) -> None:
        self.device, self.steps = device, min(STEPS, space.symbols.shape[1])
        self._arrays = [
            torch.from_numpy(values) for values in (space.symbols, space.answers.clip(0), space.answers >= 0)
        ]
        self._rows = torch.from_numpy(np.argwhere(space.answers >= 0))

    def draw(self, generator: torch.Generator) -> TraceBatch:
        """Return a batch of random windows, each of which ends at a scored step or starts with its sequence."""
        sequences, ends = self._rows[torch.randint(len(self._rows), (WINDOWS,), generator=generator)].T
        starts = (ends - self.steps + 1).clamp_min(0)
        places = (sequences[:, None], starts[:, None] + torch.arange(self.steps))
        symbols, answers, scored = (values[places].to(self.device) for values in self._arrays)
        return TraceBatch(symbols, answers, scored, (starts == 0).to(self.device))


class StatePopulation(nn.Module):
    """One soft state head for each seed. Like a hidden Markov model, it filters a belief over the states."""

    def __init__(self, size: Size, training: Training, space: Traces) -> None:
        super().__init__()
        states, shape = min(size.states, SOFT_STATES), (training.seeds, space.symbol_count)
        staying = STAYING * torch.eye(states)
        self.state_choice = nn.Parameter(torch.randn(*shape, states, states) / SHARPNESS + staying)
        self.answer_choice = nn.Parameter(torch.randn(*shape, states, len(space.answer_values)) / SHARPNESS)

    def forward(self, batch: TraceBatch, sampler: Sampler) -> Tensor:
        """Return each seed's cross-entropy, as a share of that of uniform guessing."""
        moves = sampler.choose(SHARPNESS * self.state_choice).flatten(1, 2)  # [P, symbol × state, next state]
        seeds, symbols, states, answers = self.answer_choice.shape
        emissions = self.answer_choice.softmax(-1).transpose(2, 3)
        chances = emissions[:, batch.symbols, batch.answers]  # [P, window, step, state]
        chances = torch.where(batch.scored[..., None], chances, 1.0)
        present = nn.functional.one_hot(batch.symbols, symbols)[..., None].float()
        first = torch.eye(states, device=moves.device)[0]
        belief = torch.where(batch.from_start[:, None], first, 1 / states).expand(seeds, -1, -1)
        totals = []
        for chance, symbol in zip(chances.unbind(2), present.unbind(1), strict=True):
            joint = belief * chance + 1e-12
            totals.append(joint.sum(-1, keepdim=True))
            belief = ((joint / totals[-1])[:, :, None] * symbol).flatten(2) @ moves
        return -torch.cat(totals, -1).log().sum((1, 2)) / (batch.scored.sum() * math.log(max(answers, 2)))

    def hardened(self, seed: int) -> np.ndarray:
        """Return one seed's most likely next states, with shape [state, symbol]."""
        return self.state_choice[seed].argmax(-1).T.cpu().numpy()
