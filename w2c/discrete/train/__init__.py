"""Trains the network while its choices are soft: the search space, the population, annealing and hardening."""
