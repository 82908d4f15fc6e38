from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.tiny_models import PREVIOUS_TOKEN, synthesise
from w2c.heads.evidence import Synthesis
from w2c.heads.synth.documents import DocumentCounts
from w2c.heads.synth.record import HeadsRecord
from w2c.runs.store import load_run

STORED = HeadsRecord.of(load_run(Path(__file__).parents[2] / "fixtures" / "runs" / "heads-2"))
UNIFORM = "import numpy as np\n\ndef attend(tokens):\n    return np.ones((len(tokens), len(tokens)))\n"
DUPLICATE = "def attend(tokens):\n    return [[1 + 9 * (a == b) for b in tokens] for a in tokens]\n"


@pytest.mark.parametrize(
    ("margin", "error", "documents", "ignoring", "wins"),
    [
        (0.05, 0.01, 100, False, True),
        (0.05, 0.01, 100, True, False),
        (0.05, 0.03, 100, False, False),
        (0.05, 0.01, 3, False, False),
        (0.05, None, 1, False, False),
        (1e-7, 0.0, 100, False, False),
    ],
)
def test_a_win_needs_a_clear_margin_and_a_program_that_reads_the_text(margin, error, documents, ignoring, wins):
    test = STORED.test.model_copy(update={"margin": margin, "margin_standard_error": error, "documents": documents})
    heads = {name: head.model_copy(update={"ignores_tokens": ignoring}) for name, head in STORED.heads.items()}
    conclusion = STORED.model_copy(update={"test": test, "heads": heads}).conclusion()
    assert conclusion.verdict == ("beats text-blind" if wins else "no better than text-blind")
    assert [one.passed for one in conclusion.criteria] == [True, wins or ignoring, not ignoring]


@pytest.mark.parametrize(("iou", "passed"), [(0.9, None), (0.1, False)])
def test_without_a_stored_margin_only_a_miss_can_be_told(iou, passed):
    assert STORED.test.model_copy(update={"margin": None, "iou": iou}).lead_criterion().passed is passed


@dataclass(frozen=True)
class Given:
    sources: tuple[str, ...]

    def synthesise(self, evidence, seed, journal):
        return Synthesis(dict(zip(evidence.heads, self.sources, strict=True)), {}, {})


def test_uniform_programs_do_not_beat_a_text_blind_mean_of_few_documents(tmp_path):
    few = DocumentCounts(fit=1, choose=1, test=12, long=0)
    run = synthesise("gpt2", tmp_path, backend=Given((UNIFORM,) * 8), documents=few)
    assert run.metrics["test"]["iou"] > run.metrics["test"]["text_blind"]
    assert run.verdict == "no better than text-blind"
    assert "for uniform attention" in run.metrics["explanation"]
    assert "Each of the 8 programs ignores the tokens" in run.metrics["explanation"]


def test_a_program_that_ignores_its_input_says_so(tmp_path):
    run = synthesise("gpt2", tmp_path, backend=Given((PREVIOUS_TOKEN, DUPLICATE)), heads=["L0H0", "L0H1"])
    said = ["It ignores the tokens" in " ".join(path.read_text().split()) for path in sorted(tmp_path.glob("*/L*.py"))]
    assert said == [head["ignores_tokens"] for head in run.metrics["heads"].values()] == [True, False]
    assert "1 of the 2 programs ignores the tokens" in run.metrics["explanation"]
