"""All of a circuit's weights and shares, tuned together by Levenberg-Marquardt.

The loss is the unexplained share of the model's response, of its swap effects and of its logits, plus the error of
each line's attention, and of how swaps move that. These keep a line looking where its heads do, and for their reasons,
even where the logits would not mind.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from w2c.explain.circuit import Circuit
from w2c.explain.search.evidence import Evidence
from w2c.explain.search.forward import Forward
from w2c.explain.trials import PROMPT, SWAPPED, VARIATION
from w2c.fit.least_squares import Damping, levenberg_marquardt

_EFFECTS = (0.5, 1.0, 0.05)  # The weights of response, swaps and logits.
_ATTENTION = 0.08  # For each line, on the squared error of a row.
_ATTENTION_CHANGE = 1.0  # On the error of what a swap does to the row: the evidence that one line reads another.
_FLOOR = 1e-3  # Under the square root of an attention weight, whose slope at 0 is infinite.
_RIDGE = 2e-5  # Keeps weights finite, and keeps them from magnifying what a resting head leaks.
OUTPUT_RIDGE = _RIDGE / 4
_MAX_STEP = 4.0  # A longer step saturates a softmax, where the quadratic model no longer holds.
_FIRST_DAMPING = 0.03
_DAMPING = Damping(_FIRST_DAMPING, lambda damping: damping * 6, lambda damping: damping / 4, tries=4)
_CONVERGED = 2e-3  # The share of the loss that a step must gain for another to be tried.


@dataclass(frozen=True)
class Tuned:
    """A circuit, and the quadratic model of the loss around it."""

    circuit: Circuit
    loss: float
    gradient: np.ndarray
    curvature: np.ndarray


def effect_weights(evidence: Evidence) -> torch.Tensor:
    """What scales each kind of effect (3, 1), so that squared errors add up to the loss."""
    return (torch.tensor(_EFFECTS) / evidence.scales).sqrt()[:, None]


def tune(circuit: Circuit, evidence: Evidence, steps: int) -> Tuned:
    """Take up to `steps` steps. The loss never rises."""
    start = linearise(circuit, evidence)
    return levenberg_marquardt(start, lambda tuned: partial(_step, tuned, evidence), _DAMPING, steps, _converged)


def _converged(losses: Sequence[float]) -> bool:
    return len(losses) > 1 and losses[-2] - losses[-1] < _CONVERGED * losses[-1]


def _step(start: Tuned, evidence: Evidence, damping: float) -> Tuned | None:
    diagonal = start.curvature.diagonal()
    damped = start.curvature + np.diag(damping * (diagonal + _FIRST_DAMPING * diagonal.mean()))
    step = -np.linalg.solve(damped, start.gradient)
    trial = start.circuit.with_parameters(start.circuit.parameters() + step / max(np.abs(step).max() / _MAX_STEP, 1))
    return linearise(trial, evidence) if loss_of(trial, evidence) < start.loss else None


def linearise(circuit: Circuit, evidence: Evidence) -> Tuned:
    """Gauss-Newton's curvature, estimated from the gradient of one random projection of each trial's residuals."""
    parameters, signs = circuit.parameters(), torch.Generator().manual_seed(0)
    ridge = _ridge(circuit)
    loss, gradient, curvature = float(ridge @ parameters**2), ridge * parameters, np.diag(ridge)
    for block in evidence.blocks:
        own = torch.tensor(parameters, dtype=torch.float32).repeat(block.size, 1).requires_grad_()
        with torch.enable_grad():
            residuals = residuals_of(circuit, Forward(block, evidence.slots), own, evidence)
        (slopes,) = torch.autograd.grad(residuals, own, residuals.detach(), retain_graph=True)
        (projected,) = torch.autograd.grad(residuals, own, torch.randn(residuals.shape, generator=signs).sign())
        loss += float(residuals.detach().square().sum())
        gradient, curvature = (
            gradient + slopes.sum(dim=0).numpy(),
            curvature + (projected.T.double() @ projected.double()).numpy(),
        )
    return Tuned(circuit, loss, gradient, curvature)


def residuals_of(circuit: Circuit, forward: Forward, parameters: torch.Tensor, evidence: Evidence) -> torch.Tensor:
    """(trials, residuals), whose squares add up to the loss."""
    block = forward.block
    parts = [(block.effects(forward.run(circuit, parameters)) - block.targets) * effect_weights(evidence)]
    for number, line in circuit.lines.items():
        attention = forward.attention[number]
        real, weights = block.attention_target(line.heads, last=attention.shape[2] == 1)
        # Square roots, as in Hellinger's distance, so a head that mostly rests is held to the little that it does.
        errors = ((attention + _FLOOR).sqrt() - (real + _FLOOR).sqrt()) * (
            weights[:, None] / len(evidence.trials)
        ).sqrt()
        parts.append(errors[:, [VARIATION, SWAPPED]] * (_ATTENTION / 2) ** 0.5)
        parts.append((errors[:, SWAPPED] - errors[:, PROMPT]) * _ATTENTION_CHANGE**0.5)
    return torch.cat([part.flatten(1) for part in parts], dim=1)


def loss_of(circuit: Circuit, evidence: Evidence) -> float:
    """The loss alone, at a third of the cost of `linearise`."""
    parameters = circuit.parameters()
    ridge = _ridge(circuit)
    shared = torch.tensor(parameters, dtype=torch.float32)[None]
    return float(ridge @ parameters**2) + sum(
        float(residuals_of(circuit, Forward(block, evidence.slots), shared, evidence).square().sum())
        for block in evidence.blocks
    )


def faithfulness(circuit: Circuit, evidence: Evidence) -> Sequence[float]:
    """The correlations of response and of swaps, by which the search chooses. Reported figures come from the file."""
    shared, sums = torch.tensor(circuit.parameters(), dtype=torch.float32)[None], torch.zeros(2, 3)
    for block in evidence.blocks:
        effects = block.effects(Forward(block, evidence.slots).run(circuit, shared))
        sums += torch.stack([(effects * block.targets).sum(dim=(0, 2)), effects.square().sum(dim=(0, 2))])
    return (sums[0] / (sums[1] * evidence.scales).sqrt().clamp(min=1e-12)).tolist()[:2]


def _ridge(circuit: Circuit) -> np.ndarray:
    rules, shares = circuit.size - len(circuit.outputs), sum(len(line.heads) for line in circuit.lines.values())
    return np.repeat([_RIDGE, OUTPUT_RIDGE, _RIDGE], [rules, len(circuit.outputs), shares])
