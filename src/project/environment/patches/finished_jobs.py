"""dlt waits a second for every 20 jobs that were finished when made, as a lake of files' are.

Test: `test_a_load_into_files_waits_for_nothing`.
"""

from contextlib import suppress

from dlt.common.destination.client import LoadJob, RunnableLoadJob
from dlt.common.schema import Schema
from dlt.load import Load

_dlts_own = Load.submit_job


def submit_job(
    self: Load, file_path: str, load_id: str, schema: Schema, restore: bool = False
) -> LoadJob:
    job = _dlts_own(self, file_path, load_id, schema, restore)
    # Before a retry, the wait is wanted.
    if not isinstance(job, RunnableLoadJob) and job.state() != "retry":
        with suppress(ValueError):  # It has been told already.
            self._done_event.release()
    return job
