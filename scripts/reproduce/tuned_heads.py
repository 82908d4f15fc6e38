"""GPT-2's programs before and after `tune=true`, on stories and on mixed text: their IoU, and their cost on each."""

from scripts.reproduce.heads import stories_job, text_arguments, unavailable
from scripts.reproduce.jobs import Job, Results, Setup
from w2c.heads.replace.page import percent
from w2c.heads.replace.record import ReplaceRecord
from w2c.heads.synth.record import HeadsRecord
from w2c.report.table import Cell, Table

UNTUNED = "replace/gpt2/stories"  # Its job is in `replace`.
_MAKERS = {"gpt2": stories_job("gpt2"), "tuned": "replace/tuned/programs", "mixed": "replace/mixed/programs"}
_LABELS = {"gpt2": "fitted on stories", "tuned": "tuned on stories", "mixed": "tuned on stories and WikiText"}
_TEXTS = {"stories": "stories", "wikitext": "WikiText", "256_tokens": "stories, 256 tokens"}
_ROWS = [*((maker, text) for text in ("stories", "wikitext") for maker in _MAKERS), ("tuned", "256_tokens")]
_PARAGRAPHS = "task.min_characters=400"  # This leaves out WikiText's headings.
_LONG = ("task.max_tokens=256", "task.min_characters=1100", "documents.test=24", "documents.calibration=16")


def jobs(setup: Setup) -> list[Job]:
    stories, wikitext = text_arguments(setup), text_arguments(setup, "wikitext2_test_raw.txt")
    missing = unavailable("gpt2") or (None if "task=text" in stories and "task=text" in wikitext else "needs DATA")
    paths = ",".join(arguments[-1].partition("=")[2] for arguments in (stories, wikitext))
    fitted = {"tuned": stories, "mixed": ["task=text", f"task.path=[{paths}]", _PARAGRAPHS]}
    tested = {"stories": stories, "wikitext": [*wikitext, _PARAGRAPHS], "256_tokens": [*stories, *_LONG]}
    found = [
        Job(_MAKERS[maker], "synth-heads", ["model=gpt2", *text, "tune=true"], not_run=missing)
        for maker, text in fitted.items()
    ]
    for maker, text in _ROWS:
        if (name := f"replace/{maker}/{text}") != UNTUNED:
            arguments = [f"programs={setup.directory(_MAKERS[maker])}", *tested[text], "fractions=[0.5,1]"]
            found.append(Job(name, "replace-eval", [*arguments, "baselines=[]"], [_MAKERS[maker]], not_run=missing))
    return found


def table(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for maker, text in _ROWS:
        if run := results.run(f"replace/{maker}/{text}"):
            record = ReplaceRecord.of(run)
            iou = sum(head.iou for head in record.heads.values()) / len(record.heads)
            row: list[Cell] = [_LABELS[maker], _TEXTS[text], record.documents.test, round(iou, 3)]
            for point in map({point.fraction: point for point in record.curve}.get, (0.5, 1.0)):
                row += [percent(point), round(point.kl, 3)] if point else [None, None]
            rows.append(row)
    notes = ["Heads go in the order of damage on the calibration documents of that text, on which IoU is measured too."]
    for maker, job in _MAKERS.items():
        if (run := results.run(job)) and (made := HeadsRecord.of(run)).long_test:
            scores = f"{made.test.iou:.3f} on their test documents, and {made.long_test.iou:.3f} at 256 tokens"
            notes.append(f"The programs {_LABELS[maker]} have {scores}.")
    columns = ["programs", "text", "test documents", "IoU", "added at 50%", "KL", "added at 100%", "KL"]
    return Table("GPT-2's programs before and after tuning", columns, rows, [" ".join(notes)])
