import json
from pathlib import Path

from w2c.discrete.command import train_discrete


def test_remake(tmp_path):
    f = Path("/tmp/wt/proofs/tests/fixtures/runs/discrete-3")
    new = train_discrete(checkpoint=f, run_dir=tmp_path / "r")
    assert (new.path / "program.py").read_text() == (f / "program.py").read_text()
    old = json.loads((f / "metrics.json").read_text())
    m = json.loads((new.path / "metrics.json").read_text())
    m |= {k: old[k] for k in ("seconds", "cpu_seconds", "versions", "resumed") if k in old}
    (f / "metrics.json").write_text(json.dumps(m, indent=2, ensure_ascii=False) + "\n")
