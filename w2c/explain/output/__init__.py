"""From a circuit to a file that reads well, and from executing that file to figures."""
