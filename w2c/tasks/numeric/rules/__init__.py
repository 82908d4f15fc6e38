"""The rules behind the built-in tasks: the MIPS suite (Michaud et al., arXiv 2402.05110) and six more.

Each takes one list for each input and returns a list as long. Anything before the start is 0.
Only task configs name these functions: training and extraction never import them.
"""
