"""The values that a circuit program must reach. The verdict applies them, and the search aims above them."""

MIN_RESPONSE = 0.8  # At its best scale, the program then accounts for about two thirds of the model's response.
MIN_PATCHING = 0.65  # This is lower, since patching also moves heads and MLPs that no short program has.
# Groups take 70% of a layer's heads, so idle heads beside the right ones can correlate up to 0.7. They recover nothing.
MIN_RECOVERED = 0.2
# The next four lie between the values of sound and of wrong programs for GPT-2, on three behaviours.
MIN_GROUP_R2 = 0.4
MIN_SOURCE_OVERLAP = 0.1
MIN_DISTRACTOR_R2 = 0.6
MIN_LAYER_ORDER = 0.5
MIN_WORKING_HEADS = 0.7  # A search may keep a few weak heads, but arbitrary ones must not make up a program.
MIN_RELATIVE_ACCURACY = 0.7  # This lies between guessing, which gives about 0.5, and the model's own accuracy.
MIN_NEURON_PATCHING = 0.7
MIN_NEURON_R2 = 0.0  # Below this, a neuron's term is worse than no term.
