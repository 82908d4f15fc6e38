"""The `model` settings of the head routes."""

from typing import Literal

from w2c.runs.settings import settings


@settings
class Pretrained:
    """A folder or a Hub id. For `replace-eval`, no path means the model that the programs were made for."""

    path: str | None = None
    revision: str | None = None
    bos: Literal["auto", "always", "never"] = "auto"
    dtype: Literal["float32", "bfloat16"] = "float32"
