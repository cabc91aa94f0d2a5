"""The publication that lists a slot's tables. It has the slot's name.

It is the one thing of ours that bears on the application. The server refuses to update, or delete
from, a published table that has no replica identity. From version 18 on, it also does so if the
identity has a generated column that is not published, and a virtual one never is.
"""

from collections.abc import Collection, Mapping

from sqlalchemy.exc import DBAPIError

from project.extract.sql_database.log.slot import Run, Slot, code_of
from project.sql import identifier

REFUSALS = {"42501": "only the owner may", "25006": "a read-only role cannot"}
EVERY_CHANGE = "publish = 'insert, update, delete, truncate', publish_via_partition_root = false"
WITH_GENERATED = "publish_generated_columns = stored"
STORED, VIRTUAL = "s", "v"
MINDS_GENERATED = "current_setting('server_version_num')::int >= 180000"
# Of the table `c`: the columns of its replica identity, or null if that is the whole row; and the
# kinds of generated columns in it that the server minds.
IDENTITY = f"""lateral (
    select case when c.relreplident <> 'f' then coalesce(array_agg(attname::text), '{{}}') end,
        coalesce(string_agg(attgenerated::text, '') filter (where {MINDS_GENERATED}), '')
    from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped
    and (c.relreplident = 'f' or exists (
        select from pg_index where indrelid = c.oid and attnum = any(indkey)
        and indimmediate and indisvalid
        and case c.relreplident when 'd' then indisprimary when 'i' then indisreplident end
    ))
) identity(columns, generated)"""
LISTED = """
    from pg_publication p join pg_publication_rel r on p.oid = prpubid
    join pg_class c on c.oid = prrelid
"""
# The catalog of an older server lacks the column.
LACKS_GENERATED = "to_jsonb(p) ->> 'pubgencols' = 'n'"
BLOCKED = f"""
    select c.oid::regclass::text {LISTED}, {IDENTITY} where pubname = %s and relkind = 'r' and (
        columns = '{{}}' or generated ~ '{VIRTUAL}' or generated ~ '{STORED}' and {LACKS_GENERATED}
    ) order by 1
"""


class Publication:
    def __init__(self, slot: Slot) -> None:
        self._slot, self._name = slot, slot.name
        self._alter = f"ALTER PUBLICATION {identifier(slot.name)}"

    def unblock(self) -> list[str]:
        """Take out the tables whose writes fail. Returns the statements that were refused."""
        with self._slot.connected() as run:
            blocked = (f"{self._alter} DROP TABLE ONLY {t};" for (t,) in run(BLOCKED, self._name))
            return [statement for statement in blocked if _refusal(run, statement)]

    def take_generated_columns(self) -> str | None:
        """So that one may be added to a table at any time. Returns its `xmin` before the change."""
        with self._slot.connected() as run:
            former = self._lacks_generated(run)
            return None if former and _refusal(run, self._with_generated) else former

    def list_only(self, tables: Mapping[str, str]) -> None:
        """`tables` maps each name in SQL to the kinds of generated columns in its identity."""
        with self._slot.connected() as run:
            exists = run("select puballtables from pg_publication where pubname = %s", self._name)
            listed = run(f"select c.oid::regclass::text {LISTED} where pubname = %s", self._name)
            present = {table for (table,) in listed}
            for table in present.difference(tables):
                # If that is refused, it is the publication's owner who has listed it.
                _refusal(run, f"{self._alter} DROP TABLE ONLY {table}")
            if any(tables.values()) and self._lacks_generated(run):
                cause = "its publication leaves out generated columns, so updates would fail"
                raise self._slot.lacks(cause, self._with_generated)
            missing = ", ".join(f"ONLY {table}" for table in sorted(tables.keys() - present))
            if exists and (exists[0][0] or not missing):
                return
            statement = f"{self._alter} ADD TABLE {missing};"
            if not exists:
                self._slot.drop_only(run)  # It cannot be read past a time without the publication.
                statement = f"CREATE PUBLICATION {identifier(self._name)}"
                statement += f" FOR TABLE {missing}" if missing else ""
                [(minds_generated,)] = run(f"select {MINDS_GENERATED}")
                statement += f" WITH ({WITH_GENERATED});" if minds_generated else ";"
            if who := _refusal(run, statement):
                raise self._slot.lacks(f"{who} publish a table", statement)

    def check(self, tables: Collection[str]) -> None:
        """An administrator may have made it, and left changes out."""
        with self._slot.connected() as run:
            narrow = run(
                "select from pg_publication where pubname = %s and (pubviaroot"
                " or not (pubinsert and pubupdate and pubdelete and pubtruncate))",
                self._name,
            )
            # Before version 15, the catalog lacks the columns for a row filter and a column list.
            cut = run(
                f"select c.oid::regclass::text {LISTED} where pubname = %s"
                " and jsonb_strip_nulls(to_jsonb(r)) ?| '{prqual,prattrs}' order by 1",
                self._name,
            )
        changes = [f"SET ({EVERY_CHANGE})"] if narrow else []
        for table in (table for (table,) in cut if table in tables):
            changes += [f"DROP TABLE ONLY {table}", f"ADD TABLE ONLY {table}"]
        if changes:
            raise self._slot.lacks(
                "its publication leaves out some changes, rows or columns",
                "\n".join(f"{self._alter} {change};" for change in changes),
            )

    @property
    def _with_generated(self) -> str:
        return f"{self._alter} SET ({WITH_GENERATED});"

    def _lacks_generated(self, run: Run) -> str | None:
        """Its `xmin`, if it leaves stored columns out on a server that could publish them."""
        lacking = (
            f"select xmin::text from pg_publication p where {LACKS_GENERATED} and pubname = %s"
        )
        return next((xmin for (xmin,) in run(lacking, self._name)), None)


def _refusal(run: Run, statement: str) -> str | None:
    """Run the statement. Returns why the role may not, if so."""
    try:
        run(statement)
    except DBAPIError as error:
        if code_of(error) not in REFUSALS:
            raise
        return REFUSALS[code_of(error)]
    return None
