"""The inputs of extraction: a model, and sequences without labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from w2c.check.domains import TokenDomain
from w2c.decompile.circuit.evidence import Observations, observe
from w2c.decompile.circuit.forward import ForwardPass
from w2c.decompile.circuit.graph import Circuit
from w2c.decompile.circuit.scoring import is_heavy, multiplications
from w2c.decompile.circuit.translate import NormScale, norm_scales, translate
from w2c.models.small.network import Network
from w2c.runs.errors import UserError
from w2c.tasks.tokens.base import Alphabet, Decision, Example

EXACT = 1e-3  # The KL allowed to an exact translation: far above rounding, and far below what a missing part costs.
ON_THRESHOLD = 0.02  # At this share of the positions, a steep threshold may amplify rounding beyond that.
FIRST_SAMPLE = 384  # Gains and coefficients need few sequences. The rest are run only for fitting whole matrices.
STANDARD_ERRORS, MAX_MARGIN = 1.5, 0.03  # The margin over a wanted match, and its cap for few sequences.


@dataclass(frozen=True)
class ModelAndInputs:
    """The model to decompile, with its training (`fit`) and validation sequences, which have no targets."""

    model: Network
    alphabet: Alphabet
    rule: Decision
    fit: Sequence[Example]
    validation: Sequence[Example]
    domain: TokenDomain | None = None  # Where to seek counterexamples. It has no targets, and no test input.

    def floor(self, match: float) -> float:
        """Return `match` plus a margin, so that a program which reaches it on validation holds on the test."""
        error = (match * (1 - match) / len(self.validation)) ** 0.5
        return min(1.0, match + min(STANDARD_ERRORS * error, MAX_MARGIN))

    @cached_property
    def sample(self) -> Observations:
        """The model's logits on a sample of the training sequences, and on all the validation sequences."""
        fit = self.fit[:: max(1, len(self.fit) // FIRST_SAMPLE)]
        return Observations(observe(self.model, fit, self.rule), observe(self.model, self.validation, self.rule))

    @cached_property
    def everything(self) -> Observations:
        """The model's logits on all the training and validation sequences."""
        return replace(self.sample, fit=observe(self.model, self.fit, self.rule))

    @cached_property
    def with_patching(self) -> Observations:
        """The observations of `sample`, together with the model's logits under activation patching."""
        return self.sample.with_patching(self.model)

    @cached_property
    def norm_scales(self) -> dict[str, NormScale]:
        """What each norm divides by. Raises `UserError` if the exact translation does not give the model's logits."""
        exact, probe = translate(self.model.description, self.alphabet), self.sample.probe
        each = torch.cat([batch.divergence(ForwardPass(exact, batch).logits()) for batch in probe]).sort().values
        if not (divergence := float(each[: len(each) - int(ON_THRESHOLD * len(each))].mean())) <= EXACT:
            raise UserError(
                f"The model computes something that w2c does not know of: its exact translation is off by a divergence "
                f"of {divergence:.2g}. Check its config for an unusual kind of attention or of rotary positions."
            )
        return norm_scales(exact, probe)

    @property
    def ranking_work(self) -> int:
        """The approximate number of multiplications needed to try every cut of the translation once."""
        return len(self._linear.edges) * multiplications(self._linear, self.sample.probe)

    @property
    def is_heavy(self) -> bool:
        """Whether a second thread can help with the passes of the translation."""
        return is_heavy(self._linear, self.sample.probe)

    @cached_property
    def _linear(self) -> Circuit:
        return translate(self.model.description, self.alphabet, dict.fromkeys(self.norm_scales, 1.0))
