"""Tunes all of a circuit's weights and head shares together, by Levenberg-Marquardt."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from w2c.explain.circuit import CircuitTree
from w2c.explain.search.forward import CircuitPass
from w2c.explain.search.loss import RIDGE, loss_of, residuals_of
from w2c.explain.search.trial_data import TrialData
from w2c.fit.least_squares import Damping, levenberg_marquardt

_MAX_STEP = 4.0  # A longer step saturates a softmax, where the quadratic model no longer holds.
_FIRST_DAMPING = 0.03  # The Levenberg-Marquardt damping of the first step.
_DAMPING = Damping(_FIRST_DAMPING, lambda damping: damping * 6, lambda damping: damping / 4, tries=4)
_PROJECTIONS = 2  # The curvature is estimated from this many random projections of each variation's residuals.
_CONVERGED = 2e-3  # The share of the loss that a step must gain for another to be tried.


@dataclass(frozen=True)
class Tuned:
    """A circuit, and the quadratic model of the loss around it."""

    circuit: CircuitTree
    loss: float
    gradient: np.ndarray
    curvature: np.ndarray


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
    """Return the loss, its gradient, and an estimate of its Gauss-Newton curvature."""
    parameters, signs = circuit.parameters(), torch.Generator().manual_seed(0)
    loss, gradient, curvature = (
        RIDGE * float(parameters @ parameters),
        RIDGE * parameters,
        RIDGE * np.eye(len(parameters)),
    )
    for forward in map(CircuitPass, (*data.batches, *data.traced)):
        own = torch.tensor(parameters, dtype=torch.float32).repeat(forward.batch.size, 1).requires_grad_()
        with torch.enable_grad():
            residuals = residuals_of(circuit, forward, forward.run(circuit, own), data)
        loss += float(residuals.detach().square().sum())
        gradient += torch.autograd.grad(residuals, own, residuals.detach(), retain_graph=True)[0].sum(dim=0).numpy()
        for _ in range(_PROJECTIONS):
            along = torch.randint(2, residuals.shape, generator=signs) * 2.0 - 1
            projected = torch.autograd.grad(residuals, own, along, retain_graph=True)[0].double()
            curvature += (projected.T @ projected).numpy() / _PROJECTIONS
    return Tuned(circuit, loss, gradient, curvature)
