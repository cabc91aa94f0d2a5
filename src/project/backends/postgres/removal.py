"""Drops tables with no `cascade`, which would take other programs' views and keys along."""

from project.backends.postgres import catalog, dependents
from project.backends.postgres.catalog import Cursor, Item, describe
from project.backends.postgres.dependents import DRAFTS, InTheWay
from project.backends.removal import Removal, Remover, Store
from project.environment.patches.sql_clients import SqlClient
from project.sql import identifier


class PostgresRemover(Remover[Store]):
    def views_that_follow(self, removal: Removal) -> list[str]:
        with self._changing() as sql:
            named, above = self._find(sql.native_connection.cursor(), removal)
        return sorted(name for name in above.keys() - named if not name.startswith(DRAFTS))

    def _drop(self, sql: SqlClient, removal: Removal) -> None:
        cursor = sql.native_connection.cursor()
        named, above = self._find(cursor, removal)
        dependents.drop(cursor, [view for name, view in above.items() if name.startswith(DRAFTS)])
        views = [item for item in (named | above).values() if item.kind.endswith("view")]
        drops = [f"{v.kind} if exists {v.name}" for v in reversed(catalog.in_order(views))]
        # In one statement, since they may have foreign keys to each other.
        if tables := sorted(named.keys() - {view.name for view in views}):
            drops.append(f"table {', '.join(tables)}")
        try:
            for each in drops:
                cursor.execute(f"drop {each}")
        except cursor.connection.InternalError as error:
            cause = error.diag.message_detail or error.diag.message_primary
            raise InTheWay(f"nothing was dropped: {cause}", "Change or drop that first.") from None

    def _find(self, cursor: Cursor, removal: Removal) -> tuple[dict[str, Item], dict[str, Item]]:
        """The relations to drop, and the views that read them."""
        named = describe(cursor, relations=[identifier(self.schema, n) for n in removal.tables])
        above = dependents.dependents(cursor, named.values())
        models = describe(cursor, relations=[identifier(*each) for each in removal.models])
        if others := [n for n in above.keys() - named - set(models) if not n.startswith(DRAFTS)]:
            raise InTheWay(
                "nothing was dropped, since these views would go too: " + ", ".join(sorted(others)),
                "Change or drop them first.",
            )
        return named, above
