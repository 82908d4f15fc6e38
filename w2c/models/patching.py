"""Recording and patching a model's activations by site. Every intervention on a model goes through this module.

Activation patching (Vig et al., 2020; Meng et al., 2022) records sites in one run and writes them into another:

    donor = model.run(counterfactual, record=[Site("head", 9, 6)])
    patched = model.run(prompt, patch=donor.activations)

Path patching also freezes the sites in between, by patching them with their own values. `Site` gives the shapes.
"""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from w2c.models.sites import Site

Inputs = TypeVar("Inputs")
Edit = Callable[[Tensor], Tensor]  # Gets an activation, and returns one of the same shape without changing the first.
Patch = Mapping[Site, Tensor | Edit]  # For each site, its new value or the edit that makes it.
Activations = Mapping[Site, Tensor]
Visitor = Callable[[Site, Tensor], None]


class ForwardResult(NamedTuple):
    """What a forward pass returned, and the activations that it recorded."""

    output: Tensor
    activations: Activations


class Subject(ABC, Generic[Inputs]):
    """A model whose activations can be recorded and patched. A subclass gives the forward pass and finds the sites."""

    def __init__(self) -> None:
        self._hooks_in_use = threading.RLock()  # Hooks act on every pass, so threads must take turns.

    @abstractmethod
    def hidden(self, inputs: Inputs, /) -> Tensor:
        """Return the final hidden states, (rows, tokens, width)."""

    @abstractmethod
    def _hook(self, site: Site, edit: Edit) -> AbstractContextManager[Any]:
        """Return a block in which `edit` is applied to `site`, which is a whole layer's."""

    def _skipping(self, site: Site, residual: Tensor) -> AbstractContextManager[Any]:
        """Return a block in which the layers up to `site` may give `residual` instead of computing it."""
        return nullcontext()

    def run(
        self, inputs: Inputs, patch: Patch | None = None, record: Iterable[Site] = (), reuse: Activations | None = None
    ) -> ForwardResult:
        """Run one forward pass, and return the final hidden states, (rows, tokens, width), with the recorded sites.

        Args:
            inputs: One batch.
            patch: The sites to change.
            record: The sites to keep, as they are after the patch. Gradients can be taken in those of a whole layer.
            reuse: Residual sites of an unpatched run on the same inputs. If they hold the one below the first patched
                layer, the unchanged layers are skipped, and nothing is recorded in them.
        """
        patch, recorded = patch or {}, {}

        def keep(site: Site, value: Tensor) -> None:
            recorded[site] = value if site == site.whole else value.clone()  # A view would keep its whole layer alive.

        below = residual_below(patch)
        skipping = self._skipping(below, reuse[below]) if reuse and below in reuse else nullcontext()
        with self._hooks_in_use, skipping, self.patched(patch, record, keep):
            return ForwardResult(self.hidden(inputs), recorded)

    def read(self, inputs: Inputs, sites: Sequence[Site], visit: Visitor) -> None:
        """Give `visit` the activation at each of `sites`, and end the pass after the last. Nothing is kept."""
        unseen = set(sites)

        def visit_and_stop(site: Site, value: Tensor) -> None:
            visit(site, value)
            unseen.remove(site)
            if not unseen:
                raise _AllSeenError

        with self._hooks_in_use, suppress(_AllSeenError), self.patched({}, set(sites), visit_and_stop):
            self.hidden(inputs)

    @contextmanager
    def patched(self, patch: Patch, watched: Iterable[Site] = (), visit: Visitor = lambda *_: None) -> Iterator[None]:
        """Open a block in which every forward pass applies `patch`, and then gives the `watched` sites to `visit`."""
        with ExitStack() as hooks:
            for whole, sites in _by_layer(patch).items():
                hooks.enter_context(self._hook(whole, partial(_apply, whole, {site: patch[site] for site in sites})))
            for whole, sites in _by_layer(watched).items():
                hooks.enter_context(self._hook(whole, partial(_show, sites, visit)))
            yield


def residual_below(sites: Iterable[Site]) -> Site:
    """Return the last residual site that a patch of `sites` leaves unchanged. Its layer is -1 if there is none."""
    return Site("residual", min((site.layer for site in sites), default=0) - 1)


def overwriting(entries: Iterable[tuple[Any, Tensor]]) -> Edit:
    """Return an edit that changes only some rows or positions: it sets `activation[index] = values` for each entry."""
    entries = list(entries)

    def edit(activation: Tensor) -> Tensor:
        activation = activation.clone()
        for index, values in entries:
            activation[index] = values
        return activation

    return edit


def _by_layer(sites: Iterable[Site]) -> dict[Site, list[Site]]:
    groups = defaultdict(list)
    for site in sites:
        groups[site.whole].append(site)
    return groups


def _apply(whole: Site, patch: dict[Site, Tensor | Edit], activation: Tensor) -> Tensor:
    """Return one layer's activation with its patch: first that of the whole, then those of single heads or neurons."""

    def changed(site: Site, own: Tensor) -> Tensor:
        change = patch.get(site, own)
        new = change if isinstance(change, Tensor) else change(own)
        if new.shape != own.shape:
            raise ValueError(f"{site} has the shape {tuple(own.shape)}, and its patch {tuple(new.shape)}.")
        return new

    activation, parts = changed(whole, activation), [site for site in patch if site != whole]
    if not parts:
        return activation
    if whole.kind == "neuron":
        entries = [((..., site.index), changed(site, activation[..., site.index])) for site in parts]
        return overwriting(entries)(activation)
    heads = list(activation.unbind(dim=1))  # Stacking them again is much faster to differentiate than assignment.
    for site in parts:
        heads[site.index or 0] = changed(site, heads[site.index or 0])
    return torch.stack(heads, dim=1)


def _show(sites: Sequence[Site], visit: Visitor, activation: Tensor) -> Tensor:
    for site in sites:
        axis = -1 if site.kind == "neuron" else 1
        visit(site, activation if site == site.whole else activation.select(axis, site.index or 0))
    return activation


def hook_output(module: nn.Module, edit: Edit) -> AbstractContextManager[Any]:
    """Return a block in which `edit` is applied to the output of `module`, or to the first of several."""
    return module.register_forward_hook(
        lambda _, __, output: (edit(output[0]), *output[1:]) if isinstance(output, tuple) else edit(output)
    )


def hook_input(module: nn.Module, edit: Edit) -> AbstractContextManager[Any]:
    """Return a block in which `edit` is applied to the first input of `module`."""
    return module.register_forward_pre_hook(lambda _, inputs: (edit(inputs[0]), *inputs[1:]))


@contextmanager
def replacing_forward(modules: Iterable[nn.Module], forward: Callable[..., object]) -> Iterator[None]:
    """Open a block in which each of `modules` runs `forward` instead of its own code."""
    with ExitStack() as restore:
        for module in modules:
            if "forward" in vars(module):
                restore.callback(setattr, module, "forward", module.forward)
            else:
                restore.callback(delattr, module, "forward")
            module.forward = forward
        yield


class _AllSeenError(Exception):
    """Ends a forward pass early, once every site of interest has been seen."""
