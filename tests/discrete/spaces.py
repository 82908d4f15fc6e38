"""Small search spaces and populations, for the tests of training and refitting."""

import torch

import w2c
from w2c.discrete.sizes import OneSize
from w2c.discrete.train.space import first_steps, search_space

CPU = torch.device("cpu")


def space_of(task, **model):
    size = OneSize(**{"seeds": 3, "steps": 20} | model)
    return search_space(first_steps(w2c.configure("task", task).load(0).train, 1000), size.sizes[0], size)


def anneal(annealing, until=None):
    while annealing.step < (until or annealing.steps):
        annealing.advance()
    return annealing
