"""What a user would try instead: pyoperon directly on lagged inputs and outputs, with a run's data and CPU time.

The count in docs/results.md is from a run with more time than that: 12.5 CPU minutes for the MIPS suite.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np

import w2c
from scripts.discrete.harness import main
from w2c.discrete.evaluate.scores import Comparison, score
from w2c.discrete.network.modules import delayed
from w2c.discrete.stored import read_data
from w2c.runs.extras import require
from w2c.tasks.numeric.data import Sequences

INPUT_LAGS, OUTPUT_LAGS = 7, 4  # Enough for every task that lags alone can solve.
SYMBOLS = "add,sub,mul,div,abs,fmin,fmax,floor,constant,variable"
REAL_TOLERANCE = 1e-4  # Operon computes in single precision, so it gets a looser bar than w2c's 1e-6.
TRIAL_EVALUATIONS = 10_000


def _features(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    lagged = [delayed(inputs, lag) for lag in range(INPUT_LAGS + 1)]
    lagged += [delayed(outputs, lag) for lag in range(1, OUTPUT_LAGS + 1)]
    return np.concatenate(lagged, axis=-1)


def _fit(features: np.ndarray, target: np.ndarray, evaluations: int) -> Any:
    regressor = require("pyoperon.sklearn", "operon").SymbolicRegressor(
        allowed_symbols=SYMBOLS,
        population_size=500,
        generations=10**6,
        max_evaluations=evaluations,
        max_length=25,
        optimizer_iterations=3,
        n_threads=1,
        random_state=0,
    )
    return regressor.fit(np.asfortranarray(features), target)


def _solves(regressors: list[Any], data: Sequences, whole: np.ndarray) -> bool:
    outputs = np.zeros(data.outputs.shape)
    for step in range(data.outputs.shape[1]):
        window = slice(max(step - INPUT_LAGS, 0), step + 1)
        features = _features(data.inputs[:, window], outputs[:, window])[:, -1]
        predicted = np.column_stack([regressor.predict(np.asfortranarray(features)) for regressor in regressors])
        outputs[:, step] = np.clip(np.nan_to_num(np.where(whole, np.rint(predicted), predicted)), -1e12, 1e12)
    result = score(outputs, data.outputs, Comparison(tuple(whole.tolist())))
    return result.exact if whole.all() else result.error < REAL_TOLERANCE


def measure(out: Path, run_dir: str) -> dict[str, Any]:
    run = w2c.load_run(run_dir)
    train = read_data(run.path).train
    features = _features(train.inputs, train.outputs).reshape(train.inputs.shape[0] * train.inputs.shape[1], -1)
    targets = train.outputs.reshape(len(features), -1).T
    # Operon's own limit is on wall time. A short trial turns the run's CPU time into a number of evaluations.
    started = time.process_time()
    _fit(features, targets[0], TRIAL_EVALUATIONS)
    rate = TRIAL_EVALUATIONS / (time.process_time() - started)
    started = time.process_time()
    regressors = [_fit(features, target, int(rate * run.metrics["cpu_seconds"] / len(targets))) for target in targets]
    seconds = time.process_time() - started
    test = w2c.configure("task", run.metrics["task"]).load(run.metrics["seed"]).test
    solved = [_solves(regressors, part, np.all(targets % 1 == 0, axis=1)) for part in test]
    return {"solved": all(solved), "solved_at_training_length": solved[0], "cpu_seconds": seconds}


if __name__ == "__main__":
    main(measure, __doc__, "run_dir")
