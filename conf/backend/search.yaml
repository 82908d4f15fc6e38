# For synth-heads: a stepwise search over readable rules, with no language model
_target_: w2c.heads.search.backend.RuleSearch
max_rules: 12
max_words: 8  # In one learnt word list; 0 turns the lists off.
min_gain: 0.003  # The IoU that a rule must add, times the share of weight that is not resting. Higher gives shorter programs.
cross_entropy: 1.0  # Its weight in the loss, beside the absolute error.
pairs: 60000  # (query, key) pairs sampled for fitting. Time and memory grow with it.
