"""GPT-2's programs before and after `tune=true`: their IoU, and their cost on stories, long stories and WikiText."""

from collections.abc import Sequence

from scripts.reproduce.heads import stories_job, text_arguments, unavailable
from scripts.reproduce.jobs import Job, Results, Setup
from w2c.heads.record import HeadsRecord
from w2c.replace.record import ReplaceRecord
from w2c.report.replace import percent
from w2c.report.table import Cell, Table

TUNED = "replace/tuned/programs"
STORIES = "replace/tuned/stories"
LONG_STORIES = ("task.max_tokens=256", "task.min_characters=1100", "documents.test=12", "documents.calibration=84")
_WIKITEXT = "wikitext2_test_raw.txt"
# The job, the label of its text, and the shares of the heads that the table shows.
_ROWS = (
    ("stories", "stories", (0.5, 1.0)),
    ("256_tokens", "stories, 256 tokens", (0.5,)),
    ("wikitext", "WikiText, in order of IoU", (0.5, 1.0)),
)


def jobs(setup: Setup, questions: Sequence[str]) -> list[Job]:
    def swap(name: str, programs: str, *arguments: str) -> Job:
        return Job(name, "replace-eval", [f"programs={setup.directory(programs)}", *arguments], needs=[programs])

    stories = text_arguments(setup)
    found = [
        Job(TUNED, "synth-heads", ["model=gpt2", *stories, "tune=true"], not_run=unavailable("gpt2"), alone=True),
        swap(STORIES, TUNED, *stories, "fractions=[0.5,1]", "baselines=[]", *questions),
    ]
    if "task=text" in (wikitext := text_arguments(setup, _WIKITEXT)):
        wikitext += ["task.min_characters=400", "fractions=[0.5,1]", "baselines=[]", "order=iou", "documents.test=32"]
        wikitext += ["documents.damage_tokens=1", "documents.calibration=8"]
        found += [
            swap("replace/tuned/256_tokens", TUNED, *stories, *LONG_STORIES, "fractions=[0.25,0.5]", "baselines=[]"),
            swap("replace/tuned/wikitext", TUNED, *wikitext),
            swap("replace/gpt2/wikitext", stories_job("gpt2"), *wikitext),
        ]
    return found


def table(results: Results) -> Table:
    makers = {"gpt2": results.run(stories_job("gpt2")), "tuned": results.run(TUNED)}
    rows: list[list[Cell]] = []
    for job, label, fractions in _ROWS:
        runs = [results.run(f"replace/{maker}/{job}") for maker in makers]
        curves = [{point.fraction: point for point in ReplaceRecord.of(run).curve} if run else {} for run in runs]
        for fraction in fractions:
            points = [curve.get(fraction) for curve in curves]
            cells: list[Cell] = [percent(point) if point else None for point in points]
            rows.append(
                [label, f"{fraction:.0%}", *cells, *(round(point.kl, 3) if point else None for point in points)]
            )
    notes = []
    for label, run in zip(("Untuned", "Tuned"), makers.values(), strict=True):
        if run and (record := HeadsRecord.of(run)).long_test:
            scores = f"{record.test.iou:.3f} on stories, and {record.long_test.iou:.3f} at 256 tokens"
            notes.append(f"{label}, the programs have an IoU of {scores}.")
    columns = ["text", "replaced", "added perplexity", "tuned", "KL", "KL, tuned"]
    return Table("GPT-2's programs before and after tuning on stories", columns, rows, [" ".join(notes)])
