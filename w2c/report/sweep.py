"""Runs of one command as a table: a row for each setting, with the spread across its seeds."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from w2c.report.paths import PATH_KEY
from w2c.report.table import Cell, Spread, Table, cell_text
from w2c.report.warning import shown_summary
from w2c.runs import catalog
from w2c.runs.record import Summary
from w2c.runs.store import Run

# Keys that do not make two runs different experiments.
_NOT_SETTINGS = ("format_version", "command", "seed", "device", "overwrite", "run_dir")

Setting = tuple[tuple[str, str | None], ...]


def group_by_setting(runs: Sequence[Run]) -> dict[Setting, list[Run]]:
    """Group runs by the keys and values that tell them apart, seeds aside."""
    keys = dict.fromkeys(key for run in runs for key in run.config if key not in _NOT_SETTINGS)
    labels: list[dict[str, str | None]] = [{} for _ in runs]
    for key in keys:
        for column, values in _differences(key, [_setting(run, key) for run in runs]):
            for label, value in zip(labels, _shortened(column, values), strict=True):
                label[column] = value
    groups = defaultdict(list)
    for label, run in zip(labels, runs, strict=True):
        groups[tuple(label.items())].append(run)
    return dict(groups)


def _setting(run: Run, key: str) -> Any:
    """Return a key's value. A resumed run names itself as its checkpoint, which makes it no other experiment."""
    return None if key == "checkpoint" and Summary.of(run).resumed else run.config.get(key)


def _differences(key: str, nodes: Sequence[Any]) -> Iterator[tuple[str, list[str | None]]]:
    """Yield the columns that tell runs apart: a config entry's name, and keys in which runs of one entry differ."""
    names = [_name(key, node) for node in nodes]
    if len(set(names)) > 1 or (key == "task" and any(names)):
        yield key, names
    leaves = [dict(_leaves(key, node)) if isinstance(node, Mapping) else {} for node in nodes]
    for leaf in dict.fromkeys(leaf for entry in leaves for leaf in entry):
        values = [entry.get(leaf) for entry in leaves]
        if len(set(zip(names, values, strict=True))) > len(set(names)):
            yield leaf, values


def _shortened(column: str, values: Sequence[str | None]) -> list[str | None]:
    """Cut the absolute paths of a column to as few of their last parts as tell them apart."""
    paths = {value for value in values if value and value.startswith("/") and PATH_KEY.fullmatch(column)}
    ends: dict[str | None, str] = {}
    for count in range(1, 1 + max((path.count("/") for path in paths), default=0)):
        ends = {path: "/".join(["…", *path.split("/")[1:][-count:]]) for path in paths}
        if len(set(ends.values())) == len(paths):
            break
    return [ends.get(value, value) for value in values]


def _name(key: str, node: Any) -> str | None:
    if not isinstance(node, Mapping):
        return None if node is None else _text(node)
    target = str(node.get("_target_", ""))
    return str(node.get("name") or "") or catalog.name_of(key, target) or target.rpartition(".")[2] or None


def _leaves(key: str, node: Any) -> Iterator[tuple[str, str]]:
    if isinstance(node, Mapping):
        for name, child in node.items():
            yield from _leaves(f"{key}.{name}", child)
    else:
        yield key, _text(node)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def summary_table(command: str, groups: Mapping[Setting, Sequence[Run]]) -> Table:
    """Return a row for each setting, with its verdicts and its headline metrics across seeds."""
    metrics = {setting: [_headline(run) for run in runs] for setting, runs in groups.items()}
    labels = list(dict.fromkeys(label for group in metrics.values() for entry in group for label in entry))
    rows = [
        [
            *(value for _, value in setting),
            len(runs),
            _across([run.verdict for run in runs]),
            *(_across([entry.get(label) for entry in metrics[setting]]) for label in labels),
        ]
        for setting, runs in groups.items()
    ]
    columns = [*(key for key, _ in next(iter(groups))), "runs", "verdict", *labels]
    several = any(len(runs) > 1 for runs in groups.values())
    repeated = any(len({str(run.config.get("seed")) for run in runs}) < len(runs) for runs in groups.values())
    across = "runs, some of which have the same seed" if repeated else "seeds"
    notes = [f"Mean ± standard deviation across {across}."] if several else []
    return Table(command, columns, rows, notes, keys=max(1, columns.index("runs")))


def _headline(run: Run) -> dict[str, Any]:
    summary = Summary.of(run)
    mechanism = {"mechanism": word} if (word := shown_summary(run).mechanism) else {}
    return {**mechanism, **summary.headline, "seconds": summary.seconds}


def _across(values: Sequence[Any]) -> Cell:
    """Sum up one metric across runs: numbers by their mean and spread, and other values by their counts."""
    known = [value for value in values if value is not None]
    if not known:
        return None
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in known):
        spread = Spread([float(value) for value in known])
        if len(known) < len(values):
            return f"{cell_text(spread)} ({len(known)} of {len(values)})"
        return spread if len(known) > 1 else known[0]
    counts = Counter(map(cell_text, values))
    if len(counts) == 1:
        return next(iter(counts))
    return "; ".join(f"{text} ({count} of {len(values)})" for text, count in counts.most_common())
