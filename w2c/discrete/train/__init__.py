"""Training while the choices are soft: what can be chosen, the population, annealing and hardening."""
