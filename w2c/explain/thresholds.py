"""The values that a circuit program must reach. The verdict applies them, and the search aims above them."""

MIN_RESPONSE = 0.8  # At its best scale, the program then accounts for about two thirds of the model's response.
MIN_PATCHING = 0.65  # This is lower, since patching also moves heads and MLPs that no short program has.
# Groups take 70% of a layer's heads, so idle heads beside the right ones can correlate up to 0.7. They recover nothing.
MIN_RECOVERED = 0.2
# The next four lie between the values of sound and of wrong programs for GPT-2, on three behaviours.
MIN_GROUP_R2 = 0.4  # The R² of patching the worst head group alone.
MIN_SOURCE_OVERLAP = 0.1  # The overlap with source attention, less that of uniform attention.
MIN_DISTRACTOR_R2 = 0.6  # The R² of the response when a slot word stands outside the slots.
MIN_LAYER_ORDER = 0.5  # On the worst edge, how much of the source lies in earlier layers than its reader.
MIN_WORKING_HEADS = 0.7  # A search may keep a few weak heads, but arbitrary ones must not make up a program.
MIN_RELATIVE_ACCURACY = 0.7  # This lies between guessing, which gives about 0.5, and the model's own accuracy.
MIN_NEURON_PATCHING = 0.7  # The correlation with the model when a few neurons are patched.
MIN_NEURON_R2 = 0.0  # Below this, a neuron's term is worse than no term.
