"""Time and memory of both head commands on a model of TinyLlama's shape with random weights: a test of scale alone."""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from w2c.runs.writing import write_atomic
from w2c.tasks.text import BundledText

SHAPE = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22, "vocab_size": 32000}
SHAPE |= {"num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 2048}
# Few documents, but full batches, which are what memory depends on. The last line has the one backward pass.
_SWAP = "replace-eval programs=made baselines=[text_blind] documents.damage_tokens=1 documents.calibration=8"
COMMANDS = {
    "made": "synth-heads model.path=model documents.fit=8 documents.choose=2 documents.test=2 documents.long=2",
    "swapped": f"{_SWAP} task.max_tokens=8 documents.test=8 fractions=[1] order=iou",
    "ordered": f"{_SWAP} documents.test=2 heads=[L0H0,L0H1]",
}


def save_model(folder: Path) -> None:
    import tokenizers
    import torch
    import transformers

    words = tokenizers.ByteLevelBPETokenizer()
    words.train_from_iterator(BundledText().sample(100, 0), vocab_size=400, show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer.from_str(words.to_str()))
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    loader: Any = transformers.AutoModelForCausalLM
    loader.from_config(transformers.AutoConfig.for_model("llama", **SHAPE)).save_pretrained(folder)


def measure(name: str, folder: str) -> dict[str, object]:
    """Run one of `COMMANDS` in `folder`. The peak is that of its largest process."""
    command = [sys.executable, "-m", "w2c", *COMMANDS[name].split(), f"hydra.run.dir={name}"]
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder).pid, 0)
    if status:
        raise SystemExit(f"Error: w2c {COMMANDS[name]} failed.")
    heads = len(json.loads(Path(folder, name, "metrics.json").read_bytes())["heads"])
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"command": COMMANDS[name], "heads": heads, "cpu_seconds": usage.ru_utime + usage.ru_stime, "bytes": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    out = parser.parse_args().out
    with tempfile.TemporaryDirectory(dir=out) as folder:
        # In a process of its own, since a child's peak starts from its parent's.
        maker = multiprocessing.Process(target=save_model, args=(Path(folder, "model"),))
        maker.start()
        maker.join()
        rows = [measure(name, folder) for name in COMMANDS]
    write_atomic(out / "result.json", json.dumps({"rows": rows}, indent=2))


if __name__ == "__main__":
    main()
