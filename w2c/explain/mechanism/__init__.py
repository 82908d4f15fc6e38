"""The tests of a program's mechanism: group patching, source attention, distractors, layer order and edges."""
