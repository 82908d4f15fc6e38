"""The PySR side of `backend=pysr`. It is run as a script, and imports nothing from w2c and no torch.

For each line on standard input it reads `request.json` and writes `reply.json`, in its working directory.
"""

import json
import sys
from pathlib import Path


def main() -> None:
    """Answer one request for each line on standard input."""
    import numpy as np
    from pysr import PySRRegressor

    while sys.stdin.readline():
        request = json.loads(Path("request.json").read_text(encoding="utf-8"))
        regressor = PySRRegressor(**request["options"])
        regressor.fit(np.array(request["values"]), np.array(request["target"]), variable_names=request["names"])
        draft = Path("reply.tmp")
        draft.write_text(json.dumps([str(text) for text in regressor.equations_["equation"]]), encoding="utf-8")
        draft.replace("reply.json")


if __name__ == "__main__":
    main()
