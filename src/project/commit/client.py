"""Steps into dlt's loader: the package is committed where dlt would only migrate the schema."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from dlt.common.storages.exceptions import CurrentLoadPackageStateNotAvailable
from dlt.common.storages.load_package import commit_load_package_state, load_package_state
from dlt.destinations.job_impl import FinalizedLoadJob

from project.commit.engines import Engine
from project.commit.transaction import Transaction
from project.masking import mask

if TYPE_CHECKING:
    from dlt.destinations.insert_job_client import InsertValuesJobClient as Client
else:
    Client = object


class AtomicClient(Client):
    """A mixin for dlt's job client.

    Until the commit, the package on disk is untouched; after it, dlt's jobs have nothing to do.
    Outside a load, and in a package that plain dlt began, the client is dlt's own.
    """

    engine: type[Engine]
    preparing = False
    # Says that the client carries out a package's `deleted_rows` and `overlaps`.
    delete_rows = True

    def verify_schema(self, only_tables: Any = None, new_jobs: Any = None) -> Any:
        """The loader's first call for a package. The drops and truncations after it must wait."""
        self.preparing = new_jobs is not None
        return super().verify_schema(only_tables, new_jobs)

    def is_storage_initialized(self) -> bool:
        return not self.preparing and super().is_storage_initialized()

    def initialize_storage(self, truncate_tables: Any = None) -> None:
        if not self.preparing:
            super().initialize_storage(truncate_tables)

    def update_stored_schema(
        self,
        only_tables: Iterable[str] | None = None,
        expected_update: Any = None,
        force: bool = False,
    ) -> Any:
        if not self.preparing:
            return super().update_stored_schema(only_tables, expected_update, force)
        if _package_state().get("committed"):
            return {}
        with self._as_plain_client(), _recording_result():
            return Transaction(self).commit()

    def create_load_job(
        self, table: Any, file_path: str, load_id: str, restore: bool = False
    ) -> Any:
        if _package_state().get("committed"):
            return FinalizedLoadJob(file_path)
        return super().create_load_job(table, file_path, load_id, restore)

    def complete_load(self, load_id: str) -> None:
        if not _package_state().get("committed"):
            super().complete_load(load_id)

    def __enter__(self) -> Any:
        return self if _package_state().get("committed") else super().__enter__()

    @contextmanager
    def _as_plain_client(self) -> Iterator[None]:
        self.preparing = False
        try:
            yield
        finally:
            self.preparing = True


@contextmanager
def _recording_result() -> Iterator[None]:
    state = _package_state()
    try:
        yield
    except Exception as error:
        state["failure"] = mask(str(error))
        with suppress(OSError):
            commit_load_package_state()
        raise
    state["committed"] = True
    commit_load_package_state()


def _package_state() -> Any:
    try:
        return load_package_state()["state"]
    except CurrentLoadPackageStateNotAvailable:
        return {}
