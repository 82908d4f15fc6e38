"""Tunes all of a circuit's weights and head shares together, by Levenberg-Marquardt.

The loss has two parts. The first is the unexplained variance of the model's response to varied prompts, of its
activation patching effects, and of its logits. The second is the error in each head group's attention, and in how
patching changes that attention. It keeps a group attending as its heads do, even where the logits alone would not
require it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from w2c.explain.circuit import CircuitTree
from w2c.explain.search.forward import CircuitPass
from w2c.explain.search.trial_data import TrialData
from w2c.explain.trials import PATCHED, PROMPT, VARIATION
from w2c.fit.least_squares import Damping, levenberg_marquardt

_EFFECTS = (0.5, 1.0, 0.05)  # The loss weights of the response, the patching effects and the logits.
_ATTENTION = 0.08  # The loss weight of the squared error in each group's attention.
_ATTENTION_CHANGE = 1.0  # The loss weight of how patching changes attention, which shows what a group reads.
_FLOOR = 1e-3  # Added to attention under a square root, whose slope at 0 is infinite.
_RIDGE = 2e-5  # Keeps weights finite, so that they cannot magnify the little attention that escapes the sink.
OUTPUT_RIDGE = _RIDGE / 4
_MAX_STEP = 4.0  # A longer step saturates a softmax, where the quadratic model no longer holds.
_FIRST_DAMPING = 0.03
_DAMPING = Damping(_FIRST_DAMPING, lambda damping: damping * 6, lambda damping: damping / 4, tries=4)
_CONVERGED = 2e-3  # The share of the loss that a step must gain for another to be tried.


@dataclass(frozen=True)
class Tuned:
    """A circuit, and the quadratic model of the loss around it."""

    circuit: CircuitTree
    loss: float
    gradient: np.ndarray
    curvature: np.ndarray


def effect_weights(data: TrialData) -> torch.Tensor:
    """Return the factor (3, 1) for each kind of effect, such that the squared errors add up to the loss."""
    return (torch.tensor(_EFFECTS) / data.scales).sqrt()[:, None]


def tune(circuit: CircuitTree, data: TrialData, steps: int) -> Tuned:
    """Return the circuit after at most `steps` steps, none of which raises the loss."""
    start = linearise(circuit, data)
    return levenberg_marquardt(start, lambda tuned: partial(_step, tuned, data), _DAMPING, steps, _converged)


def _converged(losses: Sequence[float]) -> bool:
    return len(losses) > 1 and losses[-2] - losses[-1] < _CONVERGED * losses[-1]


def _step(start: Tuned, data: TrialData, damping: float) -> Tuned | None:
    diagonal = start.curvature.diagonal()
    damped = start.curvature + np.diag(damping * (diagonal + _FIRST_DAMPING * diagonal.mean()))
    step = -np.linalg.solve(damped, start.gradient)
    trial = start.circuit.with_parameters(start.circuit.parameters() + step / max(np.abs(step).max() / _MAX_STEP, 1))
    return linearise(trial, data) if loss_of(trial, data) < start.loss else None


def linearise(circuit: CircuitTree, data: TrialData) -> Tuned:
    """Return the loss, its gradient, and its Gauss-Newton curvature, estimated by one random projection per trial."""
    parameters, signs = circuit.parameters(), torch.Generator().manual_seed(0)
    ridge = _ridge(circuit)
    loss, gradient, curvature = float(ridge @ parameters**2), ridge * parameters, np.diag(ridge)
    for batch in data.batches:
        own = torch.tensor(parameters, dtype=torch.float32).repeat(batch.size, 1).requires_grad_()
        with torch.enable_grad():
            residuals = residuals_of(circuit, CircuitPass(batch, data.slots), own, data)
        (slopes,) = torch.autograd.grad(residuals, own, residuals.detach(), retain_graph=True)
        (projected,) = torch.autograd.grad(residuals, own, torch.randn(residuals.shape, generator=signs).sign())
        loss += float(residuals.detach().square().sum())
        gradient, curvature = (
            gradient + slopes.sum(dim=0).numpy(),
            curvature + (projected.T.double() @ projected.double()).numpy(),
        )
    return Tuned(circuit, loss, gradient, curvature)


def residuals_of(circuit: CircuitTree, forward: CircuitPass, parameters: torch.Tensor, data: TrialData) -> torch.Tensor:
    """Return one batch's residuals (trials, residuals), whose squares add up to its part of the loss."""
    batch = forward.batch
    parts = [(batch.effects(forward.run(circuit, parameters)) - batch.targets) * effect_weights(data)]
    for number, group in circuit.groups.items():
        attention = forward.attention[number]
        real, weights = batch.attention_target(group.heads, last=attention.shape[2] == 1)
        # Square roots, as in Hellinger distance, make the small weights count when most attention is on the sink.
        errors = ((attention + _FLOOR).sqrt() - (real + _FLOOR).sqrt()) * (weights[:, None] / len(data.trials)).sqrt()
        parts.append(errors[:, [VARIATION, PATCHED]] * (_ATTENTION / 2) ** 0.5)
        parts.append((errors[:, PATCHED] - errors[:, PROMPT]) * _ATTENTION_CHANGE**0.5)
    return torch.cat([part.flatten(1) for part in parts], dim=1)


def loss_of(circuit: CircuitTree, data: TrialData) -> float:
    """Return the loss alone, at a third of the cost of `linearise`."""
    parameters = circuit.parameters()
    ridge = _ridge(circuit)
    shared = torch.tensor(parameters, dtype=torch.float32)[None]
    return float(ridge @ parameters**2) + sum(
        float(residuals_of(circuit, CircuitPass(batch, data.slots), shared, data).square().sum())
        for batch in data.batches
    )


def faithfulness(circuit: CircuitTree, data: TrialData) -> Sequence[float]:
    """Return the response and patching correlations that guide the search. Reported ones come from the emitted file."""
    shared, sums = torch.tensor(circuit.parameters(), dtype=torch.float32)[None], torch.zeros(2, 3)
    for batch in data.batches:
        effects = batch.effects(CircuitPass(batch, data.slots).run(circuit, shared))
        sums += torch.stack([(effects * batch.targets).sum(dim=(0, 2)), effects.square().sum(dim=(0, 2))])
    return (sums[0] / (sums[1] * data.scales).sqrt().clamp(min=1e-12)).tolist()[:2]


def _ridge(circuit: CircuitTree) -> np.ndarray:
    rules, shares = circuit.size - len(circuit.outputs), sum(len(group.heads) for group in circuit.groups.values())
    return np.repeat([_RIDGE, OUTPUT_RIDGE, _RIDGE], [rules, len(circuit.outputs), shares])
