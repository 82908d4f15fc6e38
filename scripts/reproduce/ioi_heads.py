"""Programs for GPT-2's heads of indirect-object identification, fitted on stories or on prompts, and swapped in."""

from itertools import product

from scripts.reproduce.heads import stories_job, unavailable
from scripts.reproduce.jobs import Job, Results, Setup
from w2c.heads.replace.record import ReplaceRecord
from w2c.heads.replace.verdict import answers_of
from w2c.report.table import Cell, Table

# From Wang et al., arXiv 2211.00593. The list only chooses what to report on: no search sees it.
_MOVERS = ["L9H9", "L9H6", "L10H0"]
_OTHERS = ["L10H7", "L11H10", "L7H3", "L7H9", "L8H6", "L8H10", "L5H5", "L6H9", "L0H1", "L3H0", "L4H11"]
_BACKUP_MOVERS = ["L10H10", "L10H6"]
GROUPS = {"movers": _MOVERS, "circuit": [*_MOVERS, *_OTHERS, *_BACKUP_MOVERS]}
SOURCES = ("stories", "prompts")
_ON_PROMPTS = "replace/ioi/prompts/programs"


def jobs(setup: Setup) -> list[Job]:
    found = [
        Job(_ON_PROMPTS, "synth-heads", ["model=gpt2", "task=ioi", _heads("circuit")], not_run=unavailable("gpt2"))
    ]
    for source, made in zip(SOURCES, (stories_job("gpt2"), _ON_PROMPTS), strict=True):
        swap = [f"programs={setup.directory(made)}", "task=ioi", "documents.damage_tokens=1"]
        found += [
            Job(f"replace/ioi/{source}/{group}", "replace-eval", [*swap, _heads(group), "order=iou"], needs=[made])
            for group in GROUPS
        ]
    return found


def _heads(group: str) -> str:
    return f"heads=[{','.join(GROUPS[group])}]"


def table(results: Results) -> Table:
    rows: list[list[Cell]] = []
    notes = []
    for group, source in product(GROUPS, SOURCES):
        if (run := results.run(f"replace/ioi/{source}/{group}")) is None:
            continue
        record = ReplaceRecord.of(run)
        original, point = answers_of(record.curve[0]), record.curve[-1]
        sides = [answers_of(point.baselines[name]) for name in ("programs", "text_blind", "removed")]
        cells = [f"{side.kept:.0%}, {side.accuracy:.0%}, {side.change:.2f}" for side in sides]
        rows.append([f"{point.heads} ({group})", source, round(original.logit_difference, 2), *cells, run.verdict])
        notes = [
            "GPT-2 on 100 held-out prompts of task=ioi. Each cell has the share of the logit difference that is kept, "
            "the accuracy, and how far a prompt's logit difference moves on average."
        ]
    columns = ["heads", "fitted on", "own logit difference", "programs", "text-blind", "heads removed", "verdict"]
    return Table("Replacing the heads of one behaviour", columns, rows, notes)
