"""The settings under `model`: which transformer to decompile, or which to train first."""

from abc import ABC, abstractmethod
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from w2c.models.small.options import FILE_ENDINGS, LOADER_KEYS, Count, ModelOptions
from w2c.runs.errors import UserError
from w2c.runs.settings import settings
from w2c.tasks.tokens.base import TokenTask
from w2c.tasks.tokens.generated import MARKERS, GeneratedTask


@settings
class SmallTransformer(ModelOptions, ABC):
    """The model at `path`; or with no path, one of this shape that is first trained on the task."""

    path: str | None = None
    revision: str | None = None
    lora_alpha: float | None = None
    layers: Count = 2
    width: Count = 64
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    train_length: Count = 50
    max_steps: Count = 5000
    batch_size: Annotated[int, Field(ge=1, le=4096)] = 64
    learning_rate: Annotated[float, Field(gt=0)] = 2e-3
    weight_decay: Annotated[float, Field(ge=0)] = 0.1

    def __post_init__(self) -> None:
        if self.heads is None and not self._is_file:  # A file may hide its number of heads, and 1 would be a guess.
            object.__setattr__(self, "heads", 1)
        if self.path is None and self.width % (self.heads or 1):
            raise ValueError(f"the width of {self.width} cannot be shared among {self.heads} heads")

    @property
    def _is_file(self) -> bool:
        path = Path(self.location or ".")
        return path.is_file() or path.suffix in FILE_ENDINGS

    @property
    def options(self) -> dict[str, Any]:
        """The options that the user has given."""
        given = {key: getattr(self, key) for key in (*(field.name for field in fields(ModelOptions)), *LOADER_KEYS)}
        if self.heads == 1 and not self._is_file:
            del given["heads"]  # This is the default for training, which says nothing about a folder.
        return {option: value for option, value in given.items() if value is not None}

    @property
    def location(self) -> str | None:
        """`path`, with a leading `~` expanded."""
        return str(Path(self.path).expanduser()) if self.path and self.path.startswith("~") else self.path

    @property
    def name(self) -> str:
        """What the program and the report call the model."""
        path = self.location
        return "trained by w2c" if path is None else Path(path).resolve().name if Path(path).exists() else path

    def config(self, task: TokenTask) -> dict[str, Any]:
        """Return the Hugging Face config of the model that is to be trained on `task`."""
        if not isinstance(task, GeneratedTask):
            raise UserError(f"task={task.name} holds the inputs of a model that exists. Give model.path=DIR_OR_HUB_ID.")
        if min(task.lengths) > self.train_length:
            raise UserError(f"task={task.name} has no input of length {self.train_length} or less to train on.")
        if self.causal is False or self.pad_token is not None:
            raise UserError("model.causal and model.pad_token describe a model that exists. Give model.path too.")
        bos = len(task.letters)
        tokens = {
            "vocab_size": bos + len(MARKERS),
            "bos_token_id": bos,
            "eos_token_id": bos + 2,
            "pad_token_id": bos + 3,
        }
        return self._architecture(task.positions) | tokens

    @abstractmethod
    def _architecture(self, positions: int) -> dict[str, Any]:
        """Return the part of the config that depends on the family."""


@settings
class Gpt2(SmallTransformer):
    """Trains a GPT-2, whose positions are learnt vectors. With a path, it stands for a model of any family."""

    def _architecture(self, positions: int) -> dict[str, Any]:
        return {
            "model_type": "gpt2",
            "activation_function": "gelu_pytorch_tanh",
            **{"n_layer": self.layers, "n_head": self.heads, "n_embd": self.width, "n_positions": positions},
            **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), self.dropout),
        }


@settings
class Llama(SmallTransformer):
    """Trains a model with rotary positions: a Llama, or one of another `family`."""

    family: Literal["llama", "mistral", "qwen2", "qwen3", "gpt_neox"] = "llama"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.path is None and self.width % (2 * (self.heads or 1)):
            raise ValueError(f"a rotary head turns pairs, so the width must be a multiple of {2 * (self.heads or 1)}")

    def _architecture(self, positions: int) -> dict[str, Any]:
        shape = {
            "model_type": self.family,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "hidden_size": self.width,
            "intermediate_size": 2 * self.width,
            "max_position_embeddings": positions,
            "attention_dropout": self.dropout,
            "tie_word_embeddings": True,
        }
        if self.family == "gpt_neox":
            return shape | {"hidden_act": "gelu"}
        return shape | {"num_key_value_heads": self.heads, "head_dim": self.width // (self.heads or 1)}


@settings
class InMemory:
    """What a run's config says of a model that was passed as an object. The run directory holds a copy of it."""

    name: str
