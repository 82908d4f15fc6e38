"""Defines a hardened Discrete Transformer as a graph of modules under a linear head, and evaluates it in numpy.

This is the paper's architecture (arXiv 2601.05770) once every choice is at its argmax. The residual stream is a list of
scalar columns, each module appends one, and a linear head sums them.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from w2c.discrete.network.machine import StateHead
from w2c.discrete.network.modules import Input, Module, Previous, Step, SubMLP, delayed


class Stream:
    """The residual stream on a batch of sequences. A module's column is computed when it is first asked for.

    `outputs` are what the feedback columns show: the labels under teacher forcing, a program's outputs, or the
    network's own.
    """

    def __init__(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        self.inputs, self.outputs = inputs, outputs  # [sequence, step, column]
        self.columns: dict[Module, np.ndarray] = {}

    def __getitem__(self, module: Module) -> np.ndarray:
        if module not in self.columns:
            with np.errstate(all="ignore"):
                self.columns[module] = self._compute(module)
        return self.columns[module]

    def _compute(self, module: Module) -> np.ndarray:
        if isinstance(module, Input):
            return self.inputs[:, :, module.index]
        if isinstance(module, Previous):
            return delayed(self.outputs[:, :, module.index], 1)
        if isinstance(module, Step):
            return np.zeros(self.inputs.shape[:2]) + np.arange(self.inputs.shape[1])
        return module.compute(*(self[source] for source in module.sources))


def upstream(modules: Iterable[Module]) -> list[Module]:
    """Return `modules` and all the modules that they depend on, each after its sources."""
    found: dict[Module, None] = {}
    for module in modules:
        found |= dict.fromkeys([*upstream(module.sources), module])
    return list(found)


def lookback(modules: Iterable[Module]) -> float:
    """Return how many earlier steps decide the modules' values, which is infinite if they keep state."""
    return max((module.memory + lookback(module.sources) for module in modules), default=0)


def reads_feedback(modules: Iterable[Module]) -> bool:
    """Return whether any of the modules depends on earlier outputs."""
    return any(isinstance(module, Previous) for module in upstream(modules))


@dataclass(frozen=True, eq=False)
class HardNetwork:
    """A linear head over some columns, each of which knows the columns that it is computed from."""

    columns: tuple[Module, ...]  # The modules that the linear head reads.
    head: np.ndarray  # [columns + 1, outputs]; the last row is the bias.
    whole: tuple[bool, ...]  # Whether each output is rounded, because its labels were integers in training.
    # For a flow, the places among the data's inputs of those that keep their value until the next row.
    held: tuple[int, ...] = ()

    @cached_property
    def modules(self) -> list[Module]:
        """Every module that the outputs depend on, each after its sources."""
        return upstream(self.columns)

    @property
    def sub_mlps(self) -> list[SubMLP]:
        """The modules that are sub-MLPs, each after its sources."""
        return [module for module in self.modules if isinstance(module, SubMLP)]

    @property
    def machines(self) -> list[StateHead]:
        """The minimal machine of each state head."""
        return [module.smallest() for module in self.modules if isinstance(module, StateHead)]

    def forward(self, stream: Stream) -> np.ndarray:
        """Return the outputs [sequence, step, output], taking the stream's outputs as the previous ones."""
        total = np.zeros((*stream.inputs.shape[:2], len(self.whole))) + self.head[-1]
        with np.errstate(all="ignore"):
            for column, weights in zip(self.columns, self.head, strict=False):
                total += stream[column][:, :, None] * weights
        return self.rounded(total)

    def rounded(self, outputs: np.ndarray) -> np.ndarray:
        """Return `outputs` with the integer-valued ones rounded."""
        return np.where(self.whole, np.rint(outputs), outputs)

    def run_free(
        self, inputs: np.ndarray, low: np.ndarray, high: np.ndarray, first: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the outputs [sequence, step, output] when the network is fed its own previous outputs.

        Args:
            inputs: The inputs, [sequence, step, input].
            low: The value below which each output is clipped.
            high: The value above which each output is clipped.
            first: Outputs to use for the first steps instead of the network's own, [sequence, step, output].
        """
        outputs = np.zeros((*inputs.shape[:2], len(self.whole)))
        if not reads_feedback(self.columns):
            return np.clip(self.forward(Stream(inputs, outputs)), low, high)
        blind = Stream(inputs, outputs)
        fixed = {module: blind[module] for module in self.modules if not reads_feedback([module])}
        context = _feedback_lookback(self.columns)
        if first is not None:
            outputs[:, : first.shape[1]] = first
        for step in range(0 if first is None else first.shape[1], inputs.shape[1]):
            window = slice(int(max(step - context, 0)), step + 1)
            stream = Stream(inputs[:, window], outputs[:, window])
            stream.columns = {module: column[:, window] for module, column in fixed.items()}
            outputs[:, step] = np.clip(np.nan_to_num(self.forward(stream)[:, -1]), low, high)
        return outputs

    def rewired(self, change: Callable[[Module], Module]) -> "HardNetwork":
        """Return a copy in which each module has become `change(module)`, and reads the changed modules."""
        new: dict[Module, Module] = {}
        for module in self.modules:
            changed = change(module)
            new[module] = changed.reading([new.get(source, source) for source in changed.sources])
        return replace(self, columns=tuple(new[column] for column in self.columns))


def _feedback_lookback(modules: Iterable[Module]) -> float:
    fed = [module for module in modules if reads_feedback([module])]
    return max((module.memory + _feedback_lookback(module.sources) for module in fed), default=0)


def free_mlps(network: HardNetwork) -> list[SubMLP]:
    """Return the sub-MLPs that no head reads. Their weights affect each row's error through that row alone."""
    routed = set(upstream(source for module in network.modules if module.kind != "mlp" for source in module.sources))
    return [mlp for mlp in network.sub_mlps if mlp not in routed]
