"""Steps into dlt's loader: the package is committed where dlt would only migrate the schema."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from dlt.common.configuration.container import Container
from dlt.common.destination import PreparedTableSchema
from dlt.common.schema.typing import TSchemaTables
from dlt.common.storages.load_package import LoadPackageStateInjectableContext
from dlt.common.storages.load_storage import ParsedLoadJobFileName
from dlt.destinations.job_client_impl import SqlJobClientBase

from project.backends.commit.engine import Engine
from project.backends.commit.transaction import Transaction
from project.masking import mask

if TYPE_CHECKING:
    from dlt.destinations.insert_job_client import InsertValuesJobClient as Client
else:
    Client = object


class AtomicClient(Client):
    """A mixin for dlt's job client.

    Until the commit, the package on disk is untouched; after it, dlt finds no job left to run.
    Outside a load, and in a package that plain dlt began, the client is dlt's own.
    """

    engine: type[Engine]
    preparing = False

    def verify_schema(
        self,
        only_tables: Iterable[str] | None = None,
        new_jobs: Iterable[ParsedLoadJobFileName] | None = None,
    ) -> list[PreparedTableSchema]:
        """The loader's first call for a package. The drops and truncations after it must wait."""
        self.preparing = new_jobs is not None
        return super().verify_schema(only_tables, new_jobs)  # type: ignore[arg-type]

    def is_storage_initialized(self) -> bool:
        return not self.preparing and super().is_storage_initialized()

    def initialize_storage(self, truncate_tables: Iterable[str] | None = None) -> None:
        if not self.preparing:
            super().initialize_storage(truncate_tables or ())

    def update_stored_schema(
        self,
        only_tables: Iterable[str] | None = None,
        expected_update: TSchemaTables | None = None,
        force: bool = False,
    ) -> TSchemaTables | None:
        if not self.preparing:
            return super().update_stored_schema(only_tables, expected_update, force)  # type: ignore[arg-type]
        package = Container()[LoadPackageStateInjectableContext]
        added = {} if _is_committed() else self._commit(package)
        for job in package.storage.list_new_jobs(package.load_id):
            package.storage.start_job(package.load_id, Path(job).name)
        for job in package.storage.list_started_jobs(package.load_id):
            package.storage.complete_job(package.load_id, Path(job).name)
        return added

    def complete_load(self, load_id: str) -> None:
        if not _is_committed():
            super().complete_load(load_id)

    def __enter__(self) -> SqlJobClientBase:
        return self if _is_committed() else super().__enter__()

    def _commit(self, package: LoadPackageStateInjectableContext) -> TSchemaTables:
        self.preparing = False  # The transaction needs dlt's own methods.
        try:
            added = Transaction(self.engine(self, package.load_id), package).commit()
        except Exception as error:
            _notes(package)["failure"] = mask(str(error))
            with suppress(OSError):
                package.commit()
            raise
        self.preparing = _notes(package)["committed"] = True
        package.commit()
        return added


def _is_committed() -> bool:
    package = Container().get(LoadPackageStateInjectableContext)
    return bool(package and package.state.get("committed"))


def _notes(package: LoadPackageStateInjectableContext) -> dict[str, object]:
    """Its state, which takes keys of ours."""
    return cast(dict[str, object], package.state)
