# For synth-heads: a stepwise search over readable rules, with no language model
_target_: w2c.heads.search.backend.RuleSearch
max_rules: 12
max_words: 8  # The most words in one learnt list; 0 turns the lists off.
min_gain: 0.003  # The IoU that a rule must add, times the share of weight outside the attention sink.
cross_entropy: 1.0  # The weight of cross-entropy in the loss, beside the absolute error.
pairs: 60000  # (query, key) pairs sampled for fitting. Time and memory grow with it.
