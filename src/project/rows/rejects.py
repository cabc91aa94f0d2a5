"""The table `_rejected`, and the limit past which a load writes nothing."""

from collections import Counter
from functools import cached_property

from dlt.common.utils import digest128
from dlt.destinations.sql_client import WithSqlClient

from project import masking
from project.errors import RunError
from project.rows.pages import ERROR, LINE, Row, place_of, to_json
from project.rows.spool import Spool
from project.rows.table import Table
from project.rows.target import Target

NAME = "_rejected"
MAX_REASONS = 20


class Rejects:
    def __init__(self, target: Target, spool: Spool) -> None:
        self._target, self._spool = target, spool
        self._repeats: Counter[str] = Counter()
        # By table, the rejects that are no news: seen by an earlier run, or asked for.
        self._expected: Counter[str] = Counter()
        self.used = False

    @cached_property
    def table(self) -> Table:
        table = Table(NAME, self._target, self._spool, self.add)
        columns = {name: {"data_type": "text"} for name in ("table_name", "error", "record")}
        table.declare({"columns": columns, "resource": NAME, "write_disposition": "append"})
        table.layout.contract = dict.fromkeys(table.layout.contract)
        self.used = True
        return table

    def add(self, table: Table, reason: str, row: Row) -> None:
        """`reason` and `row` must hold nothing that is hidden."""
        reason = masking.mask(reason)
        reasons = table.counts.reject_reasons
        counted = reason if reason in reasons or len(reasons) < MAX_REASONS else "other reasons"
        reasons[counted] = reasons.get(counted, 0) + 1
        table.counts.rejected += 1
        if place := place_of(row):
            row = {key: value for key, value in row.items() if key not in (LINE, ERROR)}
        record = masking.mask(to_json(row))
        # A reject has the same id in every run, so that it is stored once.
        same = digest128(ascii((table.name, reason, record)))
        self._repeats[same] += 1
        row_id = digest128(f"{same}{self._repeats[same]}", 10)
        is_stored = row_id in self._stored
        self._expected[table.name] += is_stored or reason.startswith("contract:")
        if not is_stored:
            reject = {"table_name": table.name, "error": place + reason, "record": record}
            self.table.add([{**reject, "_dlt_id": row_id}])

    def check(self, table: Table) -> None:
        counts, limit = table.counts, table.max_rejected
        if limit is None:
            # A table that is replaced would lose the rejected rows, whatever their reason.
            replaces = table.disposition == "replace"
            expected = 0 if replaces and table.layout.agreed else self._expected[table.name]
            too_many = 2 * (counts.rejected - expected) > counts.read
        elif str(limit).endswith("%"):
            too_many = 100 * counts.rejected > float(str(limit)[:-1]) * counts.read
        else:
            too_many = counts.rejected > int(limit)
        if too_many:
            common = Counter(counts.reject_reasons).most_common(3)
            raise RunError(
                f"table '{table.name}': {counts.rejected:,} of {counts.read:,} rows were rejected, "
                f"which is more than max_rejected ({'half' if limit is None else limit}), "
                "so nothing was loaded" + "".join(f"\n  {n:,} × {why}" for why, n in common),
                "Correct the source or the model, or raise `max_rejected` for this table.",
            )

    @cached_property
    def _stored(self) -> set[str]:
        if not any(column.stored for column in self.table.layout.columns.values()):
            return set()
        client = self._target.pipeline.destination_client()
        if not isinstance(client, WithSqlClient):
            return set()
        with client.sql_client as sql:
            row_id, table = sql.escape_column_name("_dlt_id"), sql.make_qualified_table_name(NAME)
            return {row[0] for row in sql.execute_sql(f"select {row_id} from {table}") or []}
