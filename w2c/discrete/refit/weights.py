"""Fits the weights of a hardened network: the linear head by least squares, and sub-MLPs by Levenberg-Marquardt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from w2c.discrete.network.graph import HardNetwork, free_mlps
from w2c.discrete.network.modules import Module, SubMLP, units
from w2c.discrete.train.space import SearchSpace
from w2c.fit.least_squares import Damping, levenberg_marquardt

MOST_ROWS = 1200  # This gives several rows for each weight of the largest sub-MLP. A step's cost grows with them.
EXACT = 1e-20  # A loss below this is round-off.
WHOLE_MARGIN = 1e-3  # A rounded output is settled once its root mean square error is below this.
PATIENCE, STALLED = 6, 0.97  # Fitting stops once that many steps have left this share of the loss.
# Beyond the limit, a step is too short to matter.
DAMPING = Damping(1e-2, lambda damping: damping * 4, lambda damping: max(damping / 4, 1e-12), limit=1e4)


@dataclass(frozen=True, eq=False)
class NetworkFit:
    """A network, and how well it fits the training rows."""

    network: HardNetwork
    loss: float  # Mean squared error on the training rows, as a share of the outputs' variance.
    settled: bool  # Whether the fit is exact, so that nothing is left to gain.


def spreads(target: np.ndarray) -> np.ndarray:
    """Return the standard deviation of each column, or 1 for a column that is constant."""
    spread = target.std(axis=0)
    return np.where(spread > 0, spread, 1.0)


def solve_head(columns: Sequence[Module], space: SearchSpace) -> NetworkFit:
    """Return the network whose linear head is the least-squares fit on these columns."""
    columns, target = tuple(dict.fromkeys(columns)), space.target
    values = np.nan_to_num(space.values(columns), posinf=0.0, neginf=0.0)
    mean, spread = values.mean(axis=0), spreads(values)
    weights = np.linalg.lstsq((values - mean) / spread, target - target.mean(axis=0), rcond=1e-11)[0] / spread[:, None]
    head = np.vstack([weights, target.mean(axis=0) - mean @ weights])
    squared = np.mean((values @ weights + head[-1] - target) ** 2, axis=0)
    relative = squared / spreads(target) ** 2
    settled = np.all((relative < EXACT) | (np.array(space.whole) & (squared < WHOLE_MARGIN**2)))
    return NetworkFit(HardNetwork(columns, head, space.whole), float(relative.mean()), bool(settled))


def basis(values: np.ndarray) -> np.ndarray:
    """Return orthonormal columns that span `values`."""
    left, strength, _ = np.linalg.svd(values / np.maximum(np.linalg.norm(values, axis=0), 1e-300), full_matrices=False)
    return np.asarray(left[:, strength > 1e-10])


def whitening(inputs: np.ndarray) -> np.ndarray:
    """Return the matrix that takes [inputs, 1] to [uncorrelated columns of unit variance, 1].

    Neighbours in a trending series are nearly equal, and whitening brings out their difference, which is what matters.
    """
    spread = spreads(inputs)
    centred = (inputs - inputs.mean(axis=0)) / spread
    strength, axes = np.linalg.eigh(centred.T @ centred / len(inputs))
    linear = (axes / np.sqrt(np.where(strength > 1e-9, strength, 1.0))) @ axes.T / spread[:, None]
    return np.block([[linear, np.zeros((len(linear), 1))], [-inputs.mean(axis=0) @ linear, np.ones(1)]])


def with_ones(values: np.ndarray) -> np.ndarray:
    """Return `values` [row, column] with a column of ones at the end."""
    return np.column_stack([values, np.ones(len(values))])


def distinct_rows(values: np.ndarray, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of at most `most` distinct rows, and weights for their errors that reflect their counts."""
    _, rows, counts = np.unique(values @ rng.normal(size=values.shape[1]), return_index=True, return_counts=True)
    kept = np.sort(rng.permutation(len(rows))[:most])
    return rows[kept], np.sqrt(counts[kept] / counts[kept].sum())


class _Point(NamedTuple):
    vector: np.ndarray
    residual: np.ndarray
    loss: float


class _Residuals:
    """The least-squares problem of the sub-MLPs that no head reads.

    Their weights form one vector, in whitened coordinates, and the linear columns are projected out of the residuals.
    """

    def __init__(self, network: HardNetwork, space: SearchSpace, rng: np.random.Generator) -> None:
        self.network, self.mlps = network, free_mlps(network)
        read = [*network.columns, *(source for mlp in self.mlps for source in mlp.sources)]
        fixed = [module for module in dict.fromkeys(read) if module not in self.mlps]
        values, scale = space.values(fixed), spreads(space.target)
        rows, self.weight = distinct_rows(
            np.column_stack([values / spreads(values), space.target / scale]), MOST_ROWS, rng
        )
        self.values = dict(zip(fixed, values[rows].T, strict=True))
        self.target = space.target[rows] / scale
        linear = [self.values[column] for column in network.columns if column in self.values]
        self.linear = basis(np.column_stack([*linear, np.ones(len(rows))]) * self.weight[:, None])
        head = dict(zip(network.columns, network.head / scale, strict=False))
        self.head = {mlp: head[mlp] for mlp in self.mlps if mlp in head}
        self.whitening, parts = {}, []
        for mlp in self.mlps:
            self.values[mlp] = mlp.compute(*(self.values[source] for source in mlp.sources))
            self.whitening[mlp] = whitening(np.column_stack([self.values[source] for source in mlp.sources]))
            parts += [np.linalg.solve(self.whitening[mlp], mlp.weights).ravel(), mlp.mix]
        self.cuts = np.cumsum([len(part) for part in [*parts, *self.head.values()]])[:-1]
        self.start = np.concatenate([*parts, *self.head.values()])

    def _unpack(
        self, vector: np.ndarray
    ) -> tuple[dict[SubMLP, tuple[np.ndarray, np.ndarray]], dict[SubMLP, np.ndarray]]:
        parts = iter(np.split(vector, self.cuts))
        mlps = {mlp: (next(parts).reshape(mlp.weights.shape), next(parts)) for mlp in self.mlps}
        return mlps, {mlp: next(parts) for mlp in self.head}

    def at(self, vector: np.ndarray) -> _Point:
        mlps, head = self._unpack(vector)
        self.trace = {}
        for mlp, (weights, mix) in mlps.items():
            inputs = with_ones(np.column_stack([self.values[source] for source in mlp.sources])) @ self.whitening[mlp]
            forms = inputs @ weights
            active = units(forms)
            self.trace[mlp], self.values[mlp] = (inputs, forms, active), active @ mix
        predicted = sum(self.values[mlp][:, None] * weights for mlp, weights in head.items())
        error = (predicted - self.target) * self.weight[:, None]
        residual = (error - self.linear @ (self.linear.T @ error)).T.ravel()
        return _Point(vector, residual, residual @ residual)

    def linearise(self, point: _Point) -> Callable[[float], _Point]:
        """Return the damped Gauss-Newton step from `point`, as a function of the damping."""
        jacobian = self.jacobian(point.vector)
        curvature, gradient = jacobian.T @ jacobian, jacobian.T @ point.residual
        scale = np.diag(curvature.diagonal() + 0.1 * np.median(curvature.diagonal()) + 1e-9 * curvature.max())

        def step(damping: float) -> _Point:
            factor = cho_factor(curvature + damping * scale, check_finite=False)
            return self.at(point.vector - cho_solve(factor, gradient, check_finite=False))

        return step

    def jacobian(self, vector: np.ndarray) -> np.ndarray:
        """Return the Jacobian of the residuals at `vector`, which must be the one last given to `at`."""
        mlps, head = self._unpack(vector)
        blocks = []
        for output in range(self.target.shape[1]):
            pull: dict[Module, np.ndarray] = {
                mlp: self.weight * (head[mlp][output] if mlp in head else 0) for mlp in mlps
            }
            parts: list[np.ndarray] = []
            for mlp, (weights, mix) in reversed(mlps.items()):
                inputs, forms, active = self.trace[mlp]
                slopes = (
                    np.column_stack([(forms[:, :-2] > 0) * mix[:-1], forms[:, :-3:-1] * mix[-1]]) * pull[mlp][:, None]
                )
                parts[:0] = [
                    (inputs[:, :, None] * slopes[:, None]).reshape(len(inputs), -1),
                    active * pull[mlp][:, None],
                ]
                for source, row in zip(mlp.sources, self.whitening[mlp] @ weights, strict=False):
                    if source in pull:
                        pull[source] = pull[source] + slopes @ row
            chosen = np.eye(self.target.shape[1])[output]
            block = np.hstack([*parts, *(np.outer(self.values[mlp] * self.weight, chosen) for mlp in head)])
            blocks.append(block - self.linear @ (self.linear.T @ block))
        return blocks[0] if len(blocks) == 1 else np.vstack(blocks)

    def columns(self, vector: np.ndarray) -> tuple[Module, ...]:
        new: dict[Module, Module] = {
            mlp: replace(mlp, weights=self.whitening[mlp] @ weights, mix=mix)
            for mlp, (weights, mix) in self._unpack(vector)[0].items()
        }
        return self.network.rewired(lambda module: new.get(module, module)).columns


def refine(fit: NetworkFit, space: SearchSpace, rng: np.random.Generator, iterations: int) -> NetworkFit:
    """Return `fit` with its sub-MLPs fitted further, or `fit` itself if that is no better."""
    if fit.settled or not set(free_mlps(fit.network)) & set(fit.network.columns):
        return fit
    problem = _Residuals(fit.network, space, rng)
    with np.errstate(all="ignore"):
        best = levenberg_marquardt(problem.at(problem.start), problem.linearise, DAMPING, iterations, _converged)
        refined = solve_head(problem.columns(best.vector), space)
    return refined if refined.loss < fit.loss else fit


def _converged(losses: Sequence[float]) -> bool:
    return losses[-1] < EXACT * 1e-4 or (len(losses) > PATIENCE and losses[-1] > STALLED * losses[-1 - PATIENCE])
