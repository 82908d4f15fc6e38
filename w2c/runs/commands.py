"""The commands that Hydra configures."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Command:
    name: str
    function: str  # Its name in `w2c`.
    summary: str
    preload: tuple[str, ...] = ()  # Modules that take as long to import as a small job takes to run.

    @property
    def config_name(self) -> str:
        return self.name.replace("-", "_")


COMMANDS = {
    command.name: command
    for command in (
        Command(
            "train-discrete",
            "train_discrete",
            "Train a Discrete Transformer, and extract Python from it.",
            (
                "w2c.discrete.command",
                "w2c.discrete.ladder",
                "w2c.discrete.write_up",
                "w2c.discrete.page",
                "w2c.report.page",
            ),
        ),
        Command("decompile", "decompile_model", "Rewrite a small transformer as a few lines of D-RASP."),
        Command("synth-heads", "synth_heads", "Write a program for each attention head of a language model."),
        Command("replace-eval", "replace_eval", "Swap head programs into the model, and measure what is lost."),
        Command("explain", "explain_behaviour", "Write one behaviour of a language model as a program."),
    )
}
