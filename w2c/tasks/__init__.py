"""Built-in tasks, and the readers of users' files."""
