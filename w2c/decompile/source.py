"""The settings under `model`: which transformer to decompile, or which to train first."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from w2c.runs.errors import UserError
from w2c.runs.settings import settings
from w2c.tasks.tokens.base import TokenTask
from w2c.tasks.tokens.generated import MARKERS, GeneratedTask

Count = Annotated[int, Field(ge=1)]


@settings
class Gpt2:
    """The checkpoint at `path`; or with no path, a model of this shape that is first trained on the task."""

    path: str | None = None
    layers: Count = 2
    heads: Count = 1
    width: Count = 64
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    train_length: Count = 50
    max_steps: Count = 5000
    batch_size: Annotated[int, Field(ge=1, le=4096)] = 64
    learning_rate: Annotated[float, Field(gt=0)] = 2e-3
    weight_decay: Annotated[float, Field(ge=0)] = 0.1

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"the width of {self.width} cannot be shared among {self.heads} heads")

    @property
    def location(self) -> str | None:
        """`path`, with a leading `~` expanded."""
        return str(Path(self.path).expanduser()) if self.path and self.path.startswith("~") else self.path

    @property
    def name(self) -> str:
        """What the program and the report call the model."""
        path = self.location
        return "trained by w2c" if path is None else Path(path).resolve().name if Path(path).is_dir() else path

    def config(self, task: TokenTask) -> dict[str, Any]:
        """The Hugging Face config of the model that is to be trained on `task`."""
        if not isinstance(task, GeneratedTask):
            raise UserError(f"task={task.name} holds the inputs of a model that exists. Give model.path=DIR_OR_HUB_ID.")
        if min(task.lengths) > self.train_length:
            raise UserError(f"task={task.name} has no input of length {self.train_length} or less to train on.")
        bos = len(task.letters)
        return {
            "model_type": "gpt2",
            "activation_function": "gelu_pytorch_tanh",
            **{"n_layer": self.layers, "n_head": self.heads, "n_embd": self.width},
            **{"vocab_size": bos + len(MARKERS), "n_positions": task.positions},
            **{"bos_token_id": bos, "eos_token_id": bos + 2, "pad_token_id": bos + 3},
            **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), self.dropout),
        }
