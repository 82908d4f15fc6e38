"""Finds the fewest operators and inputs of which some neurons' output is a linear function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from w2c.decompile.circuit.graph import POS, TOKEN
from w2c.decompile.naming.relations import SHORT_PERIODS
from w2c.drasp.operators import VectorOperator, harden

MAX_OPERATORS = 3  # The most operators that are combined to explain one output.
MAX_ROWS, SCREENING_ROWS = 2500, 800  # Every operator is tried on a few rows, and the promising ones on many.
KINDS = 5  # Outputs are of one kind if they are equal once their largest size is cut into this many steps.
DIGITS = 6  # Values are rounded to this, since single precision does not keep equal shares equal.
TIE = 1e-4  # Entries that lie this close to the largest count as equal to it.
WRONG = 0.02  # A row is wrong if it is off by this share of the output's range.
MAX_WRONG = 0.03  # A steep ramp differs from a threshold on the few values that lie on it.
FAINT = 0.01  # The weight of a wrong row in a fit.
AS_GOOD = 0.001  # Of two explanations that differ on no larger share of the rows, the simpler is taken.
PROMISING = 0.7  # An operator is of interest if it leaves at most this share of the squared error.
NEAR_BEST = 0.02  # It gets a closer look if it leaves at most this share more than the best one does.
MAX_FINALISTS = 8  # The most candidate operators that are shortlisted at each step.
COST_OF_OPERATOR, COST_OF_INPUT = 3, 2  # Each is counted as this many coordinates of an operator's result.

Call = tuple[VectorOperator, tuple[str, ...]]  # An operator and the variables that it reads.
Part = Call | str  # A call, or the name of an input that is read as it is.


@dataclass(frozen=True)
class Regression:
    """The distinct inputs of some neurons, and their output on each, which is `mean + output @ directions`."""

    inputs: dict[str, Tensor]
    output: Tensor
    weights: Tensor  # Half of the whole goes evenly to the rows, and half by how often each occurs.
    mean: Tensor
    directions: Tensor

    @classmethod
    def of(cls, inputs: Mapping[str, Tensor], output: Tensor) -> "Regression":
        joined = torch.cat(list(inputs.values()), 1).cpu().double().round(decimals=DIGITS)
        rows, counts = _distinct(joined)
        weights = (1 / len(rows) + counts.double() / len(joined)) / 2
        output = output.cpu().double()[rows]
        centred = output - output.mean(0)
        directions = torch.linalg.eigh(centred.T @ centred).eigenvectors.T
        reach = (centred @ directions.T).abs().amax(0)
        directions = directions[reach >= WRONG / 10 * reach.max()]
        columns = joined[rows].split([x.shape[1] for x in inputs.values()], 1)
        return cls(dict(zip(inputs, columns, strict=True)), centred @ directions.T, weights, output.mean(0), directions)

    def sample(self, most: int = MAX_ROWS) -> "Regression":
        """Return the regression on fewer rows. Each kind of output stays, since few inputs may show an operator."""
        if len(self.output) <= most:
            return self
        kinds, _ = _distinct((self.output / self.output.abs().max()).mul(KINDS).round())
        weights = (self.weights.cumsum(0) * most).round().diff(prepend=self.weights.new_zeros(1)) / most
        kinds = kinds[:: 1 + len(kinds) // most]
        weights[kinds] = weights[kinds].maximum(self.weights[kinds])
        rows = weights > 0
        inputs = {name: x[rows] for name, x in self.inputs.items()}
        return replace(self, inputs=inputs, output=self.output[rows], weights=weights[rows] / weights.sum())

    @property
    def rank(self) -> int:
        """The number of directions in which the output clearly varies."""
        reach = self.output.abs().amax(0)
        return int((reach >= WRONG * reach.max()).sum())

    def feature(self, part: Part) -> Tensor:
        """Return the values of a part on each row."""
        if isinstance(part, str):
            return self.inputs[part]
        return torch.tensor(part[0](*(settled(self.inputs[name], part[0]).numpy() for name in part[1])))

    def fit(self, parts: Sequence[Part]) -> tuple[float, Tensor]:
        """Return the share of rows that a linear map of the parts gets wrong, and its matrix with the bias last."""
        x = torch.cat([self.output[:, :0], *map(self.feature, parts)], 1)
        limit, kept = WRONG * self.output.abs().max(), torch.ones(len(x), dtype=torch.bool)
        for _ in range(3):  # A few rows on a threshold must not pull the fit away from all the others.
            say = torch.where(kept, 1, FAINT).double()[:, None]  # A row that alone shows some value is still met.
            mean, target = ((say**2 * rows).sum(0) / say.square().sum() for rows in (x, self.output))
            matrix = _solve(say * (x - mean), say * (self.output - target))
            bias = target - mean @ matrix
            misses = (x @ matrix + bias - self.output).abs().amax(1)
            if misses[kept].max() <= limit / 10 or misses.median() > 2 * limit:
                break
            kept = misses <= misses.quantile(1 - MAX_WRONG).clamp(min=limit / 10)
        return float(self.weights[misses > limit].sum()), torch.cat([matrix, bias[None]])

    def explain(self, calls: Sequence[Call]) -> list[Part] | None:
        """Return the simplest parts that give the output, or None. Of equally simple calls, the first is taken."""
        parts: list[Part] = [*self.inputs]
        wrong, best = self.fit(parts)[0], parts
        for _ in range(MAX_OPERATORS):
            is_done = wrong == 0 or (wrong <= MAX_WRONG and not all(isinstance(part, str) for part in best))
            if is_done or not (finalists := self._promising(parts, calls)):
                break
            shares = [self.fit([call, *parts])[0] for call in finalists]
            if (fewest := min(shares)) < min(wrong - AS_GOOD, MAX_WRONG) or fewest == 0:
                good = [
                    call
                    for call, share in zip(finalists, shares, strict=True)
                    if share <= fewest + AS_GOOD * (fewest > 0)
                ]
                wrong, best = fewest, min((self._trimmed([call, *parts], fewest) for call in good), key=self._cost)
            parts = [finalists[shares.index(fewest)], *parts]
        return self._trimmed(best, wrong) if wrong <= MAX_WRONG else None

    def _promising(self, parts: Sequence[Part], calls: Sequence[Call]) -> list[Call]:
        """Return the narrowest of the calls that explain about the most of what the parts leave."""
        few = self.sample(SCREENING_ROWS)
        known = torch.cat([few.output[:, :1] ** 0, *map(few.feature, parts)], 1)
        inverse = _solve(known, torch.eye(len(known), dtype=known.dtype))
        rest = few.output - known @ (inverse @ few.output)
        found = []
        for call in calls:
            x = few.feature(call)
            x = x[:, x.amax(0) > x.amin(0)]
            x = x - known @ (inverse @ x)
            left = float((rest - x @ _solve(x, rest)).square().sum() / rest.square().sum())
            if left < PROMISING * (1 - x.shape[1] / len(x)) or left < WRONG**2:
                found.append((left, x.shape[1], call))
        least = min((left for left, _, _ in found), default=0)
        close = sorted((entry for entry in found if entry[0] <= least + NEAR_BEST), key=lambda entry: entry[1])
        best = [call for left, _, call in close if left <= least + WRONG**2]
        return list(dict.fromkeys([*best, *(call for _, _, call in close)]))[:MAX_FINALISTS]

    def _trimmed(self, parts: Sequence[Part], wrong: float) -> list[Part]:
        """Leave out the parts that are not needed: first calls, and last `token`, which marks exceptions best."""
        kept = list(parts)
        for part in sorted(parts, key=lambda part: (isinstance(part, str), part == TOKEN, part != POS)):
            if self.fit(rest := [other for other in kept if other != part])[0] <= wrong + AS_GOOD:
                kept = rest
        return kept

    def _cost(self, parts: Sequence[Part]) -> float:
        calls = [part for part in parts if not isinstance(part, str)]
        varying = sum(int((self.feature(call).std(0) > 0).sum()) for call in calls)
        modular = [call for call in calls if call[0].source.startswith(("difference", "pair_sum"))]
        # A sum or difference with a long period hardly ever wraps round, and so may well be a plain one.
        operators = len(calls) + sum(self.feature(call).shape[1] not in SHORT_PERIODS for call in modular)
        return varying + COST_OF_OPERATOR * operators + COST_OF_INPUT * (len(parts) - len(calls))


def settled(values: Tensor, op: VectorOperator) -> Tensor:
    """Return an operator's input without the rounding errors that would decide its ties."""
    if op is not harden:
        return values.round(decimals=DIGITS)
    top = values.amax(-1, keepdim=True)
    return torch.where(values > top - TIE, top, values)


def _distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the index of one row for each value that occurs, and how many rows have that value."""
    keys = rows @ torch.linspace(1, 2, rows.shape[1], dtype=rows.dtype).sqrt().tan()  # A hash of each row.
    order = keys.argsort(stable=True)
    counts = keys[order].unique_consecutive(return_counts=True)[1]
    return order[counts.cumsum(0) - 1], counts


def _solve(x: Tensor, y: Tensor) -> Tensor:
    """Return the least-squares matrix from `x` to `y` that is smallest, since one-hot columns are dependent."""
    return torch.linalg.pinv(x.T @ x, atol=1e-7, hermitian=True) @ (x.T @ y)
