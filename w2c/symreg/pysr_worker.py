"""The PySR side of `backend=pysr`. It is run as a script, and imports nothing from w2c and no torch.

For each line on standard input it reads `request.json` and writes `reply.json`, in its working directory.
"""

import json
import os
from pathlib import Path


def main() -> None:
    """Answer one request for each line on standard input."""
    # Julia makes standard input non-blocking, after which an empty pipe looks closed. So it gets another one.
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    import numpy as np
    from pysr import PySRRegressor

    while requests.readline():
        request = json.loads(Path("request.json").read_text(encoding="utf-8"))
        regressor = PySRRegressor(**request["options"])
        try:
            regressor.fit(np.array(request["values"]), np.array(request["target"]), variable_names=request["names"])
            found = regressor.equations_
        except Exception:
            # After the search, `fit` converts each formula to SymPy, which fails on some. Only their text is needed.
            if not getattr(regressor, "equation_file_contents_", None):
                raise
            found = regressor.equation_file_contents_[0]
        draft = Path("reply.tmp")
        draft.write_text(json.dumps([str(text) for text in found["equation"]]), encoding="utf-8")
        draft.replace("reply.json")


if __name__ == "__main__":
    main()
