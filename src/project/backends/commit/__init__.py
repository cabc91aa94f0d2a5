"""How a load becomes visible: the `Committer`s, and the transaction that the first one runs.

OneTransaction   the whole package at once, on a destination that `atomic` made
TableByTable     one commit a table, on files (in `tables/`)
FileByFile       dlt's own way, on every other SQL destination
"""

from dlt.common.destination import AnyDestination
from dlt.destinations.job_client_impl import SqlJobClientBase

from project.backends.commit.client import AtomicClient
from project.backends.commit.committer import Committer, OneTransaction
from project.backends.commit.engine import Engine
from project.backends.commit.file_by_file import FileByFile
from project.environment.patches.destinations import Factory, variant


def atomic(factory: Factory, engine: type[Engine]) -> Factory:
    """A variant of one of dlt's SQL destinations that loads in one transaction."""
    return variant(
        factory,
        capabilities=engine.choose_file_formats,
        client=lambda dlts_own: type("Client", (AtomicClient, dlts_own), {"engine": engine}),
    )


def usual_committer(destination: AnyDestination) -> type[Committer]:
    if issubclass(destination.client_class, AtomicClient):
        return OneTransaction
    return FileByFile if issubclass(destination.client_class, SqlJobClientBase) else Committer
