"""Training a small transformer on a task. This is the only place where labels shape any weight."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from w2c.decompile.record import TRAINING, TrainingLog, TrainingRound
from w2c.decompile.source import SmallTransformer
from w2c.models.small.batching import encode, padded
from w2c.models.small.importers.hugging_face import HuggingFaceNetwork, final_stream, new_model
from w2c.models.small.network import Network
from w2c.runs.directory import RunDirectory
from w2c.runs.journal import Journal
from w2c.runs.progress import track
from w2c.runs.seeds import stream
from w2c.tasks.tokens.base import Alphabet, Decision, Example
from w2c.tasks.tokens.generated import GeneratedTask

ROUND_STEPS = 200  # The model is validated and saved after each round of this many steps.
WARM_UP_STEPS = 100  # The learning rate rises linearly over this many steps.
AVERAGING = 0.01  # The weights that are kept are a running mean, whose attention is less noisy on long inputs.
PIECES = 3  # A batch is run in pieces of similar length, which saves padding.
VALIDATION_SIZE = 192  # The number of sequences on which each round is validated.
GOOD_ENOUGH = 0.98  # The accuracy on all lengths at which training stops.
LEARNT = 0.97  # The accuracy on training lengths from which patience counts.
PATIENCE = 6  # Training stops after this many rounds without a better validation accuracy.


class Trainer:
    """Trains on short inputs, and keeps the weights that do best on validation inputs of every length."""

    def __init__(
        self,
        source: SmallTransformer,
        config: Mapping[str, Any],
        task: GeneratedTask,
        alphabet: Alphabet,
        held_out: Sequence[Example],
        seed: int,
        device: torch.device,
    ) -> None:
        self._source, self._task, self._alphabet, self._seed = source, task, alphabet, seed
        self._held_out = {example.key for example in held_out}
        self._validation = task.draw(alphabet, stream(seed, "training validation"), VALIDATION_SIZE, self._held_out)
        torch.manual_seed(int(stream(seed, "initial weights").integers(2**62)))
        self._model: Any = new_model(config)
        self._model.to(device)
        matrices = [weight for weight in self._model.parameters() if weight.ndim == 2]
        vectors = [weight for weight in self._model.parameters() if weight.ndim < 2]
        groups = [{"params": matrices, "weight_decay": source.weight_decay}, {"params": vectors, "weight_decay": 0}]
        self._optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98))
        self._average = copy.deepcopy(self._model).eval().requires_grad_(False)
        self._best: dict[str, Tensor] = {}
        self.rounds: list[TrainingRound] = []

    @property
    def step(self) -> int:
        return self.rounds[-1].step if self.rounds else 0

    @property
    def best_round(self) -> TrainingRound:
        """The round with the best validation accuracy. If several are equal, it is the latest."""
        return max(reversed(self.rounds), key=lambda one: one.accuracy)

    @property
    def finished(self) -> bool:
        """Whether the model is good enough, has stopped improving, or has used up its steps."""
        if not self.rounds:
            return False
        best = self.best_round
        stale = best.short_accuracy >= LEARNT and self.step - best.step >= PATIENCE * ROUND_STEPS
        return best.accuracy >= GOOD_ENOUGH or stale or self.step >= self._source.max_steps

    def train(self, run: RunDirectory) -> Network:
        """Train, from where the run's journal ends if it has one, and return the model of the best round."""
        journal = Journal(run)
        if state := journal.get_arrays("trainer"):
            self._restore(state)
        with track("Training the model", self._source.max_steps) as bar:
            bar.advance(self.step)
            while not self.finished:
                start, done = self.step, self.train_round()
                journal.put_arrays("trainer", self._state())
                note = f"accuracy {done.short_accuracy:.0%} on training lengths, {done.accuracy:.0%} on all"
                bar.advance(done.step - start, note)
        run.write_json(TRAINING, TrainingLog(steps=self.step, kept=self.best_round, rounds=self.rounds).model_dump())
        self._average.load_state_dict(self._best, strict=False)
        return HuggingFaceNetwork(self._average)

    def train_round(self) -> TrainingRound:
        """Train and validate for one round. It has its own random streams, so resuming changes no result."""
        source, rng = self._source, stream(self._seed, f"training from step {self.step}")
        torch.manual_seed(int(rng.integers(2**62)))
        lengths = [length for length in self._task.lengths if length <= source.train_length]
        steps, losses = range(self.step, min(self.step + ROUND_STEPS, source.max_steps)), []
        self._model.train()
        for step in steps:
            for group in self._optimiser.param_groups:
                decay = min(1, 0.1 + 2 * (1 - step / source.max_steps))
                group["lr"] = source.learning_rate * min(1, (step + 1) / WARM_UP_STEPS) * decay
            examples = self._task.sample(self._alphabet, rng, source.batch_size, lengths, self._held_out)
            positions = sum(sum(example.supervised) for example in examples)
            sums = [self._score(self._model, piece)[0] for piece in _pieces(examples, PIECES)]
            loss = torch.stack(sums).sum() / positions
            self._optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
            self._optimiser.step()
            losses.append(loss.item())
            for mean, weight in zip(self._average.parameters(), self._model.parameters(), strict=True):
                mean.lerp_(weight.detach(), max(AVERAGING, 5 / (step + 5)))
        short, every = self._validate()
        self.rounds.append(
            TrainingRound(step=steps.stop, loss=float(np.mean(losses)), short_accuracy=short, accuracy=every)
        )
        if self.best_round is self.rounds[-1]:
            self._best = {name: weight.clone() for name, weight in self._average.named_parameters()}
        return self.rounds[-1]

    @torch.no_grad()
    def _validate(self) -> tuple[float, float]:
        pieces = _pieces(self._validation, 12)
        right = torch.cat([self._score(self._average, piece)[1] for piece in pieces]).cpu().numpy()
        short = np.array([example.length <= self._source.train_length for piece in pieces for example in piece])
        return float(right[short].mean()) if short.any() else 0.0, float(right.mean())

    def _score(self, model: Any, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """Return the summed loss, and for each example whether every supervised position is right."""
        device = model.device
        scored = padded([example.supervised for example in examples], device)[0].bool()
        logits = model.get_output_embeddings()(final_stream(model, encode(examples, device))[scored])
        loss, wrong = _loss(logits, examples, self._task.rule)
        return loss, ~torch.zeros_like(scored).masked_scatter(scored, wrong).any(-1)

    def _state(self) -> dict[str, np.ndarray]:
        """Return the arrays that `_restore` needs to resume after this round."""
        tensors = {f"best/{name}": weight for name, weight in self._best.items()}
        for name, weight in self._model.named_parameters():
            tensors[f"now/{name}"], tensors[f"average/{name}"] = weight, self._average.get_parameter(name)
            tensors |= {f"{key}/{name}": value for key, value in self._optimiser.state[weight].items()}
        arrays = {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
        return arrays | {"rounds": np.array([list(vars(entry).values()) for entry in self.rounds])}

    @torch.no_grad()
    def _restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Resume from the arrays that `_state` returned."""
        self.rounds = [
            TrainingRound(step=int(step), loss=loss, short_accuracy=short, accuracy=every)
            for step, loss, short, every in arrays["rounds"].tolist()
        ]
        for name, weight in self._model.named_parameters():
            weight.copy_(torch.tensor(arrays[f"now/{name}"]))
            self._average.get_parameter(name).copy_(torch.tensor(arrays[f"average/{name}"]))
            self._best[name] = torch.tensor(arrays[f"best/{name}"]).to(weight)
            moments = {key: torch.tensor(arrays[f"{key}/{name}"]).to(weight) for key in ("exp_avg", "exp_avg_sq")}
            self._optimiser.state[weight] = moments | {"step": torch.tensor(arrays[f"step/{name}"])}


def _pieces(examples: Sequence[Example], count: int) -> list[list[Example]]:
    ordered = sorted(examples, key=lambda example: len(example.input_ids))
    size = -(-len(ordered) // count)
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]


def _loss(logits: Tensor, examples: Sequence[Example], rule: Decision) -> tuple[Tensor, Tensor]:
    """Return the summed cross-entropy, and whether the prediction at each supervised position is wrong."""
    targets: list[Any] = [
        target for one in examples for target, flag in zip(one.target or (), one.supervised, strict=True) if flag
    ]
    if rule == "argmax":
        wanted = torch.tensor(targets, device=logits.device)
        return F.cross_entropy(logits, wanted, reduction="sum"), logits.argmax(-1) != wanted
    allowed = torch.zeros_like(logits)
    allowed[[row for row, ids in enumerate(targets) for _ in ids], [index for ids in targets for index in ids]] = 1
    wrong = ((logits > 0) != allowed.bool()).any(-1)
    return F.binary_cross_entropy_with_logits(logits, allowed, reduction="sum"), wrong
