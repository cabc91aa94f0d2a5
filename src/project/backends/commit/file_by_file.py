"""dlt's own commit to a SQL destination, a file at a time, after an intent and a plan's deletes."""

from collections.abc import Callable, Iterable, Sequence
from typing import cast

import dlt
from dlt.common.configuration.container import Container
from dlt.common.destination import PreparedTableSchema
from dlt.common.schema.utils import get_nested_tables, get_root_table, has_table_seen_data
from dlt.common.storages.load_package import LoadPackageStateInjectableContext
from dlt.common.utils import chunks
from dlt.destinations.job_client_impl import SqlJobClientBase

from project.backends.commit import older
from project.backends.commit.chain import Chain, name_of
from project.backends.commit.committer import Committer
from project.backends.commit.deletes import FEW_VALUES, delete_rows, escaped, marks
from project.backends.commit.intent import Intent, outline
from project.backends.commit.journal import SqlJournal
from project.backends.commit.merges import is_known_by_content
from project.backends.commit.stored import SqlRows
from project.backends.commit.undo_log import UndoLog
from project.backends.commit.versions import take_stored_ids
from project.environment.patches.load_steps import LoadSteps, watching_loads
from project.environment.patches.working_folder import WorkingFolder
from project.rows.plan import DeleteRows, LoadPlan
from project.rows.stored import Abilities, StoredRows


class FileByFile(Committer):
    abilities = Abilities(can_delete=True)

    def client(self, schema: dlt.Schema) -> SqlJobClientBase:
        return cast(SqlJobClientBase, super().client(schema))

    def stored_rows(self, schema: dlt.Schema) -> StoredRows:
        return SqlRows(self.abilities, self.client(schema), self.lock)

    def journal(self, schema: dlt.Schema | None = None) -> SqlJournal:
        schema = schema or self.pipeline.destination_client().schema
        return SqlJournal(self.pipeline.pipeline_name, self.client, schema)

    def recover(self) -> None:
        """A package that has begun starts again: dlt cannot tell which of its files are in."""
        if not self.abilities.can_delete:
            return
        super().recover()
        folder = WorkingFolder(self.pipeline.working_dir)
        for load_id in folder.begun():
            journal = self.journal(schema := self.pipeline.get_load_package_info(load_id).schema)
            if not journal.has_ended(load_id):
                # It may have no note, or have gone on after another machine undid it.
                journal.undo(Intent(load_id, schema.name, list(older.appended(schema))))
                folder.rewind(load_id)

    def apply(self) -> list[str]:
        client = self.pipeline.destination_client()
        # By default dlt empties a table first and fills it later.
        supported = client.capabilities.supported_replace_strategies or ()
        if not client.config.get("replace_strategy") and "insert-from-staging" in supported:
            self.pipeline.destination.config_params["replace_strategy"] = "insert-from-staging"
        if not self.abilities.can_delete:
            return super().apply()
        self.recover()
        with watching_loads(self.pipeline.destination, _NotedLoad(self)):
            return super().apply()


class _NotedLoad(LoadSteps):
    def __init__(self, committer: FileByFile) -> None:
        self.committer, self.pipeline = committer, committer.pipeline.pipeline_name
        self.intent: Intent | None = None

    def before_changes(self, schema: dlt.Schema, with_files: Iterable[str]) -> None:
        package = Container()[LoadPackageStateInjectableContext]
        plan, client = LoadPlan.of(package.state), self.committer.client(schema)
        deletes = [each for each in plan.all(DeleteRows) if each.table in schema.tables]
        shrunk = sorted({each.table for each in deletes})
        loaded = {name_of(get_root_table(schema.tables, name)) for name in with_files}
        chains = {root: _chain(client, root) for root in sorted({*loaded, *shrunk})}

        def written_by(disposition: str) -> list[str]:
            return [
                root
                for root in sorted(loaded)
                if chains[root][0]["write_disposition"] == disposition
            ]

        def tables_of(roots: Iterable[str]) -> list[str]:
            return [name_of(table) for root in roots for table in chains[root]]

        replaced = {*tables_of(written_by("replace")), *plan.dropped_tables, *plan.emptied_tables}
        self.intent = intent = Intent(
            package.load_id,
            schema.name,
            list(map(outline, chains.values())),
            replaced=sorted(replaced),
            dropped=sorted(plan.dropped_tables),
            version=schema.stored_version_hash,
        )
        self.committer.journal(schema).announce(intent, tables_of([*written_by("merge"), *shrunk]))
        for doomed in deletes:
            chain = [table for table in chains[doomed.table] if intent.before.get(name_of(table))]
            if chain and doomed.column in intent.before[doomed.table]:
                with client:
                    log = UndoLog(client, self.pipeline, intent)
                    column = escaped(client, doomed.column)
                    for values in chunks(doomed.values, FEW_VALUES):
                        log.save(chain, f"{{row}}{column} IN ({marks(values)})", values)
                    delete_rows(client, chain, doomed)

    def before_merge(self, schema: dlt.Schema, chain: Sequence[PreparedTableSchema]) -> None:
        assert self.intent
        with self.committer.client(schema) as client:
            if is_known_by_content(chain[0]):
                take_stored_ids(client, list(chain))
            UndoLog(client, self.pipeline, self.intent).save_merged(list(chain))

    def around_end(self, schema: dlt.Schema, end: Callable[[], None]) -> None:
        """With no intent, the load had ended already when its run died."""
        intent, self.intent = self.intent, None
        if intent:
            journal = self.committer.journal(schema)
            journal.confirm(intent)
            end()
            journal.finish(intent)


def _chain(client: SqlJobClientBase, root: str) -> Chain:
    top, *nested = get_nested_tables(client.schema.tables, root)
    tables = [top, *filter(has_table_seen_data, nested)]
    return [client.prepare_load_table(name_of(table)) for table in tables]
