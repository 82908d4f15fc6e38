"""The `prompts` and `size` settings of `explain`."""

from typing import Annotated

from pydantic import Field

from w2c.runs.settings import settings


@settings
class PromptCounts:
    """The most prompts of each kind. Each gets two variations, or up to six if there are fewer prompts."""

    fit: Annotated[int, Field(ge=8, le=2000)] = 160
    choose: Annotated[int, Field(ge=2, le=2000)] = 48
    test: Annotated[int, Field(ge=5, le=2000)] = 100


@settings
class SizeLimits:
    """The largest program to write. `slack` is how much of response and swaps a smaller one may give up."""

    heads: Annotated[int, Field(ge=1, le=20)] = 20
    rules: Annotated[int, Field(ge=2, le=200)] = 50
    slack: Annotated[float, Field(ge=0, le=1)] = 0.015
