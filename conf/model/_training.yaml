seeds: 16  # Networks in each population.
steps: 300
reach: 32  # The longest lag.
anneal: true  # false hardens the choices at their random start.
polish: true  # After annealing, run a local search over the best networks' discrete choices.
forbid: []  # Information flow to mask, such as ['mlp->output', 'feedback->mlp'].
