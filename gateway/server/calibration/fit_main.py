"""The child process of one fit. It reads a `FitJob` from stdin. On failure it writes the reason and exits with 1."""

import os
import sys
import threading
from contextlib import closing

import msgspec

from ...analysis.calibration.refitting import refit_alias
from ...config.schema import StateConfig
from ...journal.database import JournalDatabase
from ...stores.connection import StoreUnavailableError, describe_error
from .fit_process import FitJob


def run_fit(job: FitJob) -> str | None:
    """Return the reason for a failure. It never has an exception's message, which could quote the journal."""
    try:
        with closing(JournalDatabase(StateConfig.model_validate_json(job.state_config_json))) as database:
            return None if refit_alias(database, job.key, job.lease_holder, job.now) else "the lease expired"
    except StoreUnavailableError as error:
        return f"the journal failed: {error}"
    except Exception as error:
        return describe_error(error)


def _exit_when_parent_exits() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    job = msgspec.json.decode(sys.stdin.readline(), type=FitJob)
    threading.Thread(target=_exit_when_parent_exits, daemon=True).start()
    if reason := run_fit(job):
        sys.stdout.write(reason)
        sys.exit(1)


if __name__ == "__main__":
    main()
