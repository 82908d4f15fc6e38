"""GPT-2's programs before and after `tune=true`: their IoU, and their cost on stories, long stories and WikiText."""

from dataclasses import replace

from scripts.reproduce.heads import stories_job, text_arguments, unavailable
from scripts.reproduce.jobs import Job, Results, Setup
from w2c.heads.replace.page import percent
from w2c.heads.replace.record import ReplaceRecord
from w2c.heads.synth.record import HeadsRecord
from w2c.report.table import Cell, Table

TUNED = "replace/tuned/programs"
STORIES = "replace/tuned/stories"
UNTUNED = "replace/gpt2/stories"  # Its job is in `replace`.
_LONG = ("task.max_tokens=256", "task.min_characters=1100", "documents.test=24", "documents.calibration=16")
# The order of IoU needs no damage, so one document will do for that.
ORDERED_BY_IOU = (
    "order=iou",
    "baselines=[]",
    "documents.test=32",
    "documents.damage_tokens=1",
    "documents.calibration=8",
)
# Each job, with the labels of its programs and of its text.
_ROWS = {
    STORIES: ("tuned", "stories"),
    "replace/tuned/256_tokens": ("tuned", "stories, 256 tokens"),
    UNTUNED: ("untuned", "stories"),
    "replace/tuned/wikitext": ("tuned", "WikiText"),
    "replace/gpt2/wikitext": ("untuned", "WikiText"),
}


def jobs(setup: Setup) -> list[Job]:
    def swap(name: str, *arguments: str) -> Job:
        programs = TUNED if _ROWS[name][0] == "tuned" else stories_job("gpt2")
        arguments = (f"programs={setup.directory(programs)}", *arguments)
        return Job(name, "replace-eval", arguments, needs=[programs])

    stories, makers = text_arguments(setup), ("tuned", "gpt2")
    found = [
        Job(TUNED, "synth-heads", ["model=gpt2", *stories, "tune=true"], not_run=unavailable("gpt2"), alone=True),
        replace(swap(STORIES, *stories), alone=True),
    ]
    if "task=text" in (wikitext := text_arguments(setup, "wikitext2_test_raw.txt")):
        wikitext += ["task.min_characters=400", "fractions=[0.5,1]", *ORDERED_BY_IOU]
        found.append(swap("replace/tuned/256_tokens", *stories, *_LONG, "fractions=[0.5]", "baselines=[]"))
        found += [swap(f"replace/{maker}/wikitext", *wikitext) for maker in makers]
    return found


def table(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for job, labels in _ROWS.items():
        if run := results.run(job):
            record = ReplaceRecord.of(run)
            iou = sum(head.iou for head in record.heads.values()) / len(record.heads)
            row: list[Cell] = [*labels, record.ordered_by, record.documents.test, round(iou, 3)]
            for point in map({point.fraction: point for point in record.curve}.get, (0.5, 1.0)):
                row += [percent(point), round(point.kl, 3)] if point else [None, None]
            rows.append(row)
    notes = ["IoU is on the calibration documents of that text."]
    for label, job in (("Untuned", stories_job("gpt2")), ("Tuned", TUNED)):
        if (run := results.run(job)) and (made := HeadsRecord.of(run)).long_test:
            scores = f"{made.test.iou:.3f} on the test stories, and {made.long_test.iou:.3f} at 256 tokens"
            notes.append(f"{label}, it is {scores}.")
    columns = ["programs", "text", "order", "test documents", "IoU", "added at 50%", "KL", "added at 100%", "KL"]
    return Table("GPT-2's programs before and after tuning on stories", columns, rows, [" ".join(notes)])
