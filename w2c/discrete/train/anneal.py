"""Trains a population with Adam while the temperature of its Gumbel-softmax choices falls.

This is the temperature annealing step of the paper (arXiv 2601.05770).
"""

import math

import numpy as np
import torch

from w2c.discrete.schedules import Schedule
from w2c.discrete.train.batches import Batches
from w2c.discrete.train.population import MANY_LAYERS, Population, Sampler
from w2c.discrete.train.space import SearchSpace
from w2c.discrete.train.states import StatePopulation, TraceBatches
from w2c.discrete.train.traces import Traces

ANNEALED_SHARE = 0.85  # After this share of the steps the choices are frozen, and the learning rate decays.
CHOICE_RATE, WEIGHT_RATE = 0.2, 0.05  # Learning rates. Logits must move several units within a few hundred steps.
DEEP_WEIGHT_RATE = 0.03  # The weights' rate in a network of MANY_LAYERS or more.
BETAS = (0.9, 0.99)  # Adam's decay rates for its first and second moments.
LOG_POINTS = 30  # The number of steps at which the training curves are recorded.
CURVE_NAMES = ("soft_loss", "hard_loss", "entropy")


class Annealing:
    """The state of one population's training, which can be saved between steps and resumed."""

    def __init__(self, space: SearchSpace | Traces, schedule: Schedule, seed: int, device: torch.device) -> None:
        self.schedule, self.steps, self.step = schedule, space.training.steps if space.training.anneal else 1, 0
        self.learns = space.training.anneal
        self.batches: Batches | TraceBatches
        self.population: Population | StatePopulation
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if isinstance(space, Traces):
                self.batches = TraceBatches(space, device)
                self.population = StatePopulation(space.size, space.training, space).to(device)
            else:
                self.batches = Batches(space, device)
                self.population = Population(space.size, space.training, self.batches.layout()).to(device)
        self.generator = torch.Generator().manual_seed(seed + 1)
        named = dict(self.population.named_parameters())
        self.parameters = list(named.values())
        weight_rate = DEEP_WEIGHT_RATE if space.size.layers >= MANY_LAYERS else WEIGHT_RATE
        self.rates = [CHOICE_RATE if "choice" in name or ".content." in name else weight_rate for name in named]
        self.moments = [[torch.zeros_like(parameter) for parameter in self.parameters] for _ in BETAS]
        self.logged_steps = np.unique(np.linspace(0, self.steps - 1, LOG_POINTS).astype(int)).tolist()
        self.log = torch.zeros(len(CURVE_NAMES), len(self.logged_steps), space.training.seeds)

    def temperature(self, step: int) -> float | None:
        """Return the temperature at a step, or None once the choices are frozen."""
        progress = step / (ANNEALED_SHARE * self.steps)
        return self.schedule.temperature(progress) if progress <= 1 else None

    def advance(self) -> None:
        """Take one step of Adam on a random batch."""
        batch, temperature = self.batches.draw(self.generator), self.temperature(self.step)
        logging = self.step in self.logged_steps
        sampler = Sampler(temperature, self.generator, [] if logging else None)
        losses = self.population(batch, sampler)
        if logging:
            with torch.no_grad():
                entropy = torch.cat(sampler.entropies, 1).mean(1) if sampler.entropies else torch.zeros_like(losses)
                point = torch.stack([losses, self.population(batch, Sampler(None)), entropy])
            self.log[:, self.logged_steps.index(self.step)] = point.cpu()
        self.step += 1
        if losses.requires_grad and self.learns:
            gradients = torch.autograd.grad(losses.sum(), self.parameters, allow_unused=True, materialize_grads=True)
            self._adam(list(gradients), min((1 - (self.step - 1) / self.steps) / (1 - ANNEALED_SHARE), 1.0))

    @torch.no_grad()
    def _adam(self, gradients: list[torch.Tensor], decay: float) -> None:
        # torch.optim would import the compiler, which takes longer than a small task's whole run.
        first, second = self.moments
        torch._foreach_lerp_(first, gradients, 1 - BETAS[0])
        torch._foreach_lerp_(second, torch._foreach_mul(gradients, gradients), 1 - BETAS[1])
        spread = torch._foreach_sqrt(second)
        torch._foreach_add_(spread, 1e-9)
        correction = math.sqrt(1 - BETAS[1] ** self.step) / (1 - BETAS[0] ** self.step)
        rates = [-rate * decay * correction for rate in self.rates]
        torch._foreach_addcdiv_(list(self.parameters), first, spread, rates)

    def curves(self) -> dict[str, np.ndarray]:
        """Return each of CURVE_NAMES as [point, seed], with each point's step and temperature (0 for the argmax)."""
        temperatures = [self.temperature(step) or 0.0 for step in self.logged_steps]
        axes = {"step": np.array(self.logged_steps), "temperature": np.array(temperatures)}
        return axes | dict(zip(CURVE_NAMES, self.log.numpy().copy(), strict=True))

    def _tensors(self) -> dict[str, torch.Tensor]:
        return {str(index): tensor for index, tensor in enumerate([self.log, *self.parameters, *sum(self.moments, [])])}  # noqa: RUF017

    def state(self) -> dict[str, np.ndarray]:
        """Return the arrays that `restore` needs to resume from this step."""
        counters = {"step": np.array([self.step]), "generator": self.generator.get_state().numpy()}
        return counters | {name: tensor.detach().cpu().numpy().copy() for name, tensor in self._tensors().items()}

    @torch.no_grad()
    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Resume from a saved `state`, as if training had never stopped."""
        self.step = int(state["step"][0])
        self.generator.set_state(torch.tensor(state["generator"]))
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.tensor(state[name]))
