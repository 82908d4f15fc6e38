"""A state dict of a known layout, and the ways to read it as a network.

Weights do not say everything about a forward pass. A *reading* gives a value to each `model.` option that they leave
open, such as the activation or the attention scale.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

import pydantic
import torch
from torch import Tensor

from w2c.models.messages import cause, listed
from w2c.models.small.architecture import ASSUMED, LIMITS, NOTES, check_architecture
from w2c.models.small.batching import TokenBatch
from w2c.models.small.importers import nanogpt, transformer_lens
from w2c.models.small.importers.checkpoint import Checkpoint, unused_tensors
from w2c.models.small.importers.saved_options import config_options, mask_options
from w2c.models.small.network import Network
from w2c.models.small.options import ModelOptions, as_keys
from w2c.runs.errors import UserError

Reading = Mapping[str, Any]

MIN_STEP = 0.1  # A change of one option must remove this share of a reading's error, or it may be chance.
_MASKS, _MASK_FILLERS = (".attn.mask", ".attn.bias"), (".attn.IGNORE", ".attn.masked_bias")
_WRAPPERS = re.compile(r"^(_orig_mod\.|module\.)+|\._orig_mod(?=\.)")  # From `DataParallel` and `torch.compile`.
_WINDOWS = (2, 3, 4, 5, 6, 8, 16, 32, 64, 128, 256)  # The attention windows to try if a file leaves them open.
# The values that a search tries for each option.
_CHOICES: dict[str, Sequence[Any]] = {
    "heads": range(1, LIMITS["heads"] + 1),
    "norm": ("layer", "rms", "none"),
    "final_norm": ("layer", "rms", "none"),
    "activation": ("relu", "gelu", "gelu_new", "silu"),
    "attention_scale": (None, 1.0),
    "epsilon": (1e-5, 1e-6),
    "positions": ("learnt", "shortformer"),
    "rotary_pairs": ("neighbours", "halves"),
    **dict.fromkeys(("causal", "parallel", "inverse_layer_scale"), (True, False)),
}


class _Layout(NamedTuple):
    keys: re.Pattern[str]
    usual_options: Callable[[Mapping[str, Tensor]], dict[str, Any]]
    network: Callable[[Mapping[str, Tensor], Reading, str], Network]


_LAYOUTS = (
    _Layout(transformer_lens.HOOKED_KEY, transformer_lens.usual_lens_options, transformer_lens.hooked_network),
    _Layout(transformer_lens.BRIDGE_KEY, transformer_lens.usual_lens_options, transformer_lens.bridge_network),
    _Layout(nanogpt.NANOGPT_KEY, nanogpt.usual_gpt_options, nanogpt.nanogpt_network),
    _Layout(nanogpt.MINGPT_KEY, nanogpt.usual_gpt_options, nanogpt.mingpt_network),
)


class SavedModel:
    """A checkpoint's weights with all that its config, its masks and the user's keys settle, in rising priority.

    Attributes:
        open: The usual value of each option that none of them settles. The number of heads has none.
    """

    def __init__(self, checkpoint: Checkpoint, name: str, device: torch.device, given: Reading) -> None:
        self._name, self._config = name, checkpoint.config
        self._layout, weights = _recognise(checkpoint.weights, name)
        self._weights = {
            key: value.detach().to(device, torch.float32, copy=True)
            for key, value in weights.items()
            if not key.endswith(_MASKS + _MASK_FILLERS)
        }
        self._layers = len({found[0] for key in self._weights if (found := re.search(r"\.\d+\.", key))})
        usual = self._layout.usual_options(self._weights) | {"pad_token": None}
        with self._refusing():
            said = mask_options({key: weights[key] for key in sorted(weights) if key.endswith(_MASKS)})
            rotary = not any("pos_emb" in key or "wpe" in key for key in weights)
            said |= config_options(self._config, self._layout.keys is transformer_lens.BRIDGE_KEY, rotary)
            if not any("mlp" in key for key in weights):
                said.pop("activation", None)
            checked = ModelOptions(**said)
            said = {option: getattr(checked, option) for option in said}
        for field in ("n_layers", "n_layer", "num_layers"):
            if self._config.get(field, self._layers) != self._layers:
                raise UserError(f"{name} has {self._layers} layers, and its config has {field}={self._config[field]}.")
        self._settled = said | dict(given)
        self._notes = [*checkpoint.notes, *overruled(said, given)]
        self.open = {option: value for option, value in usual.items() if option not in self._settled}

    @cached_property
    def first_guess(self) -> Reading:
        """The reading from which a search starts: the usual one, with the fewest heads if their number is open."""
        if "heads" not in self.open:
            return {}
        readings = ({"heads": heads} for heads in _CHOICES["heads"])
        return next((reading for reading in readings if self.error(reading, lambda _: 0) == 0), {"heads": 1})

    def load(self, reading: Reading | None = None, notes: Sequence[str] = ()) -> Network:
        """Return the checked network that differs from the usual one by `reading`. Its config says what was assumed."""
        assumed = self.open | dict(reading or {})
        if assumed.get("heads", 1) is None:
            raise UserError(
                f"{self._name} has no config, and its shapes hide the number of heads. "
                "Give model.heads, with the file as model.path."
            )
        with self._refusing():
            network = checked_network(self.build(assumed), self._name)
        has_norms = network.config.get("norm") != "none" or network.config.get("final_norm") not in (None, "none")
        idle = {option for option in ("final_norm", "rotary_dim") if assumed.get(option) is None}
        idle |= set() if has_norms else {"epsilon"}
        assumed = {option: value for option, value in assumed.items() if option not in idle}
        network.config = {**network.config, ASSUMED: assumed, NOTES: [*self._notes, *notes]}
        return network

    def error(self, reading: Reading, measure: Callable[[Network], float]) -> float:
        """Return `measure` of the network of this reading, or infinity if the weights cannot be read that way."""
        with suppress(UserError), self._refusing():
            return measure(self.build(reading))
        return float("inf")

    def search(self, measure: Callable[[Network], float], enough: float, padding: Sequence[int] = ()) -> list[Reading]:
        """Change one open option at a time while that lowers an error, and return the best reading and its equals.

        Args:
            measure: Gives the error of a network.
            enough: The error at which the search stops.
            padding: The tokens that may be padding.
        """
        choices = _CHOICES | {"pad_token": padding, "window": self._windows()}
        best = [self.first_guess]
        least = self.error(best[0], measure)
        options = [option for option in self.open if option in choices]
        while least > enough or "heads" in options:
            # Every number of heads is tried at least once, since it has no usual value to prefer.
            now, tried = self.open | dict(best[0]), options if least > enough else ["heads"]
            steps: list[Reading] = [
                {**best[0], key: value} for key in tried for value in choices[key] if value != now[key]
            ]
            errors = [self.error(step, measure) for step in steps]
            lowest = min(errors, default=float("inf"))
            equals = [step for step, error in zip(steps, errors, strict=True) if error == lowest]
            if not lowest < (1 - MIN_STEP) * least:
                return best + equals if lowest == least <= enough else best
            best, least = equals, lowest
        return best

    def _windows(self) -> list[Any]:
        """Return windows for all layers, and for every other layer as GPT-Neo has them."""
        alternating = [[size * (layer % 2) for layer in range(self._layers)] for size in _WINDOWS]
        return [*_WINDOWS, *(alternating if self._layers > 1 else ())]

    def build(self, reading: Reading) -> Network:
        """Return the network of a reading, even one that cannot be translated."""
        network = self._layout.network(self._weights, self.open | dict(reading) | self._settled, self._name)
        if network.config.get("rotary") and isinstance(positions := self._config.get("n_ctx"), int):
            saved = network.config["max_position_embeddings"]
            network.config = {**network.config, "max_position_embeddings": min(positions, saved)}
        return network

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        """Open a block whose errors become refusals that name the model."""
        try:
            yield
        except UserError:
            raise
        except KeyError as error:
            raise UserError(f"{self._name} lacks the weight {error.args[0]}.") from None
        except pydantic.ValidationError as error:
            wrong = error.errors()[0]
            raise UserError(
                f"The config of {self._name} gives {wrong['input']!r} for model.{wrong['loc'][0]}. {wrong['msg']}."
            ) from None
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            raise UserError(f"{self._name} cannot be run: {cause(error)}.") from error


def _recognise(saved: Mapping[str, Tensor], name: str) -> tuple[_Layout, dict[str, Tensor]]:
    """Return the layout of a state dict, and its weights without the prefix that a wrapping module gave their keys."""
    weights = {_WRAPPERS.sub("", str(key)): tensor for key, tensor in saved.items()}
    prefixes = {key[: dot.end()] for key in weights for dot in re.finditer(r"\.", key) if not re.search(r"\.\d", key)}

    def unknown(layout: _Layout, prefix: str) -> list[str]:
        return [key for key in weights if not (key.startswith(prefix) and layout.keys.fullmatch(key[len(prefix) :]))]

    candidates = [(layout, prefix) for prefix in ("", *sorted(prefixes)) for layout in _LAYOUTS]
    layout, prefix = min(candidates, key=lambda candidate: len(unknown(*candidate)))
    if keys := unknown(layout, prefix):
        if any("lora" in key.lower() for key in keys):
            raise unused_tensors(name, keys)
        raise UserError(
            f"{name} is not laid out as TransformerLens, nanoGPT or minGPT saves a model, and a Hugging Face model is "
            f"given as its folder. These keys were not understood: {listed(keys)}."
        )
    if len(weights) < len(saved):
        raise UserError(f"{name} holds two sets of weights, whose keys differ only by a prefix. Save one of them.")
    return layout, {key.removeprefix(prefix): value for key, value in weights.items()}


def overruled(said: Reading, given: Reading) -> list[str]:
    """Return a note for each of the user's options that contradicts what the model's file says."""
    return [
        f"{as_keys({option: value})} was used, though the model's file says {as_keys({option: said[option]})}."
        for option, value in given.items()
        if said.get(option, value) != value
    ]


def checked_network(network: Network, name: str) -> Network:
    """Return the network if it can be translated and run. Shapes that do not fit fail here, before a run has begun."""
    if (positions := network.config.get("positions")) in ("shortformer", "alibi"):
        raise UserError(f"{name} has {positions} positions, which w2c cannot translate.")
    if not all(weight.isfinite().all() for weight in network.weights.values()):
        raise UserError(f"{name} has weights that are not finite numbers.")
    first = torch.zeros(1, 1, dtype=torch.long, device=network.device)
    network.logits(TokenBatch(first, first, first == 0), first)
    return network


def probe(network: Network) -> TokenBatch:
    """Return a few fixed random sequences that fill every position, and between them hold every token."""
    shape = check_architecture(network.config, "The model")
    rows = 2 + shape.vocabulary // shape.positions
    order = torch.randperm(rows * shape.positions, generator=torch.Generator().manual_seed(0))
    ids = (order % shape.vocabulary).view(rows, -1).to(network.device)
    return TokenBatch(ids, torch.arange(shape.positions, device=network.device).expand_as(ids), ids >= 0)
