"""The compiler proper. It needs only numpy, since it runs in the sandbox with the program's own functions.

`statements` wires each statement into heads and neurons, with `tracing` and `arithmetic` for element-wise functions.
`layout` then gives them places in a residual stream, and `gpt2` writes that as weights.
A *signal* is a number that the model holds at each position, and a *flag* is a signal that is always 0 or 1.
"""
