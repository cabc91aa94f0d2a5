"""The notes by which dlt knows that a started job has ended.

Test: `test_a_kill_between_an_insert_and_dlts_note_of_it_doubles_nothing`.
"""

from pathlib import Path

import dlt
from dlt.common.storages import FileStorage, PackageStorage

from project.environment.patches.working_folder import WorkingFolder


class StartedJobs:
    def __init__(self, pipeline: dlt.Pipeline, load_id: str) -> None:
        self._folder, self._load_id = WorkingFolder(pipeline.working_dir).normalized, load_id
        self._storage = PackageStorage(FileStorage(str(self._folder)), "normalized")

    def without_note(self) -> list[Path]:
        """The files that dlt would load again."""
        noted = self._storage.list_pending_transitions(self._load_id)
        started = (self._folder / job for job in self._storage.list_started_jobs(self._load_id))
        return [file for file in started if file.name not in noted]

    def note_completed(self, file: Path) -> None:
        self._storage.save_pending_transition(self._load_id, file.name, "completed")
