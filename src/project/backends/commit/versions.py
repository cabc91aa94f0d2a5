"""Finds the arriving rows of an scd2 table that equal a current row under another id.

An id is a hash of values as the source spelled them, so 5 and 5.0 have different ones.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext

from dlt.common.destination import PreparedTableSchema
from dlt.common.utils import chunks, digest256
from dlt.destinations.job_client_impl import SqlJobClientBase

from project.backends.commit.chain import Chain, having, hinted, name_of
from project.backends.commit.deletes import FEW_VALUES, MANY_VALUES, marks, rows_picked
from project.backends.commit.merges import content_columns, is_current

# Gives columns of the root's rows that have no namesake on the other side, or of their nested rows.
Rows = Callable[[PreparedTableSchema, list[str]], Iterable[Sequence[object]]]


def stored_ids(chain: Chain, current: Rows, arriving: Rows) -> dict[str, str]:
    """For the id of each such arriving row, that of the current one."""
    # Most changed rows differ in the root's own columns, and then no nested row is read.
    for tables in [chain[:1], chain][: len(chain)]:
        known = {digest: id_ for id_, digest in _digests(tables, current)}
        found = _digests(tables, arriving) if known else ()
        if not (ids := {id_: known[digest] for id_, digest in found if digest in known}):
            break
    return ids


def _digests(chain: Chain, rows: Rows) -> Iterator[tuple[str, str]]:
    """Each root row's id, and a digest of its values with those of its nested rows."""
    below: dict[tuple[str, object], list[str]] = defaultdict(list)
    for table in reversed(chain):
        name, link = name_of(table), having(table, "parent_key")[:1]
        place = [column for column in table["columns"] if column.lower() == "_dlt_list_idx"]
        columns = [having(table, "row_key")[0], *link, *place, *content_columns(table)]
        for id_, *values in rows(table, columns):
            parent = values.pop(0) if link else None
            values = [bytes(value) if isinstance(value, memoryview) else value for value in values]
            digest = digest256(ascii([name, values, sorted(below.get((name, id_), ()))]))
            if link:
                below[str(table["parent"]), parent].append(digest)
            else:
                yield str(id_), digest


def take_stored_ids(client: SqlJobClientBase, chain: Chain, is_engine: bool = False) -> None:
    """Such a staged row gets the stored id, and loses its nested rows, which are stored too.

    Python compares, since a database's text may ignore case. The database of an `Engine` also
    gives any value as exact text, and takes UPDATE … FROM.
    """
    read_as, most = ("CAST({} AS TEXT)", MANY_VALUES) if is_engine else ("{}", FEW_VALUES)
    root, sql = chain[0], client.sql_client
    stored, staged = sql.get_qualified_table_names(name_of(root))
    row_id, current = hinted(sql, root, "row_key"), is_current(sql, root)
    gone = f"{current} AND {{row}}{row_id} NOT IN (SELECT {row_id} FROM {staged})"
    new = f"SELECT {row_id} FROM {stored} WHERE {current.replace('{row}', '')}"

    def reader(condition: str, is_staged: bool) -> Rows:
        with sql.with_staging_dataset() if is_staged else nullcontext():
            sources = {
                name_of(table): f"{sql.make_qualified_table_name(name_of(table))} WHERE {where}"
                for table, where in rows_picked(client, chain, condition)
            }

        def rows(table: PreparedTableSchema, columns: list[str]) -> Iterator[Sequence[object]]:
            names = ", ".join(read_as.format(sql.escape_column_name(name)) for name in columns)
            with sql.execute_query(f"SELECT {names} FROM {sources[name_of(table)]}") as found:
                while some := found.fetchmany(10_000):
                    yield from some

        return rows

    arriving = reader(f"{{row}}{row_id} NOT IN ({new})", True)
    pairs = stored_ids(chain, reader(gone, False), arriving)
    with sql.with_staging_dataset():
        for ids in chunks(list(pairs), most):
            *nested, (_, picked) = rows_picked(client, chain, f"{{row}}{row_id} IN ({marks(ids)})")
            for table, where in nested:
                name = sql.make_qualified_table_name(name_of(table))
                sql.execute_sql(f"DELETE FROM {name} WHERE {where}", *ids)
            values = [each for id_ in ids for each in (id_, pairs[id_])]
            if is_engine:
                listed = f"(VALUES {', '.join(['(%s, %s)'] * len(ids))}) AS p(_dlt_new, _dlt_old)"
                change = f"_dlt_old FROM {listed} WHERE {row_id} = _dlt_new"
            else:
                change = f"CASE {row_id} {'WHEN %s THEN %s ' * len(ids)}END WHERE {picked}"
                values += ids
            sql.execute_sql(f"UPDATE {staged} SET {row_id} = {change}", *values)
