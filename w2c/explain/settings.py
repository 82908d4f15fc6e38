"""The `prompts` and `size` settings of `explain`."""

from typing import Annotated

from pydantic import Field

from w2c.runs.settings import settings


@settings
class PromptCounts:
    """The most prompts for training (`fit`), validation (`choose`) and testing.

    Each prompt gets two variations, or up to six if there are fewer prompts than this.

    Attributes:
        hold_out: The groups of the prompts file to test on, and to keep out of training. With none, training and test
            prompts both cover every group. With None, the split ignores the groups.
        several_tokens: Whether answers and slot words may have several tokens. Otherwise their rows are left out.
    """

    fit: Annotated[int, Field(ge=8, le=2000)] = 160
    choose: Annotated[int, Field(ge=2, le=2000)] = 48
    test: Annotated[int, Field(ge=5, le=2000)] = 100
    hold_out: tuple[str, ...] | None = ()
    several_tokens: bool = True


@settings
class SizeLimits:
    """The largest program to write. `slack` is how much correlation a shorter one may give up against the best."""

    heads: Annotated[int, Field(ge=1, le=20)] = 20
    rules: Annotated[int, Field(ge=2, le=200)] = 50
    slack: Annotated[float, Field(ge=0, le=1)] = 0.015
    neurons: Annotated[int, Field(ge=0, le=25)] = 25
