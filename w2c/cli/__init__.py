"""The Typer commands and the hand-over to Hydra."""
