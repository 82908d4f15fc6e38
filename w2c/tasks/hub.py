"""Rows of a data set on the Hugging Face Hub."""

from typing import Any

from w2c.runs.errors import UserError
from w2c.runs.extras import require


def hub_rows(dataset: str, subset: str | None, split: str, count: int) -> list[Any]:
    """Return the first `count` rows. They are streamed, so a large data set is never downloaded whole."""
    datasets = require("datasets", "hub")
    try:
        return list(datasets.load_dataset(dataset, subset, split=split, streaming=True).take(count))
    except Exception as error:  # datasets, the Hub client and its HTTP library share no base class.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Cannot read the data set {dataset} from the Hub: {cause} "
            "Local files work too: task=text task.path=FILE for text, questions_dir=DIR for questions."
        ) from error
