"""The process in which one job of a sweep runs. It reads the job from standard input."""

import json
import sys
from pathlib import Path

from w2c.cli.failures import describe, reporting_failures
from w2c.cli.job import Job
from w2c.runs.failure import Failure, record_failure


def main() -> None:
    """Execute the job that standard input describes in JSON."""
    request = json.load(sys.stdin)
    sys.path.extend(request["import_paths"])
    execute(Job(**request["job"]))


def execute(job: Job) -> None:
    """Run the job. If it fails, record why, and exit with its code."""
    with reporting_failures():
        try:
            job.execute()
        except Exception as error:
            message, code = describe(error) or (f"{type(error).__name__}: {error}", 1)
            record_failure(Path(job.run_dir), Failure(job.overrides, message.removeprefix("Error: "), code))
            raise


if __name__ == "__main__":
    with reporting_failures():
        main()
