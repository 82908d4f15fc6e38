"""From a network to a program. Nothing here may import a task, or code that sees labels."""
