"""The table `_rejected`, and the limit past which a load writes nothing."""

from collections import Counter
from contextlib import suppress
from functools import cached_property

from dlt.common.utils import digest128
from dlt.destinations.exceptions import DatabaseUndefinedRelation
from dlt.destinations.sql_client import WithSqlClient

from project import masking
from project.errors import RunError
from project.rows.contract import BY_CONTRACT
from project.rows.pages import ERROR, LINE, Row, place_of, to_json
from project.rows.table import KEEPS_LOAD_ID, Table
from project.rows.target import Target
from project.rows.validation import DISCARDED

NAME = "_rejected"
MAX_REASONS = 20


class Rejects:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._repeats: Counter[str] = Counter()
        # By table, the rejects that are no news: seen by an earlier run, or asked for.
        self._expected: Counter[str] = Counter()
        self._seen_before: Counter[str] = Counter()
        self._is_used = False

    @cached_property
    def table(self) -> Table:
        table = Table(NAME, self._target, self.add)
        columns = {name: {"data_type": "text"} for name in ("table_name", "error", "record")}
        table.declare({"columns": columns, "resource": NAME, KEEPS_LOAD_ID: True})
        table.layout.contract = dict.fromkeys(table.layout.contract)
        self._is_used = True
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
        self._expected[table.name] += is_stored or reason.startswith((BY_CONTRACT, DISCARDED))
        self._seen_before[table.name] += is_stored
        if not is_stored:
            reject = {"table_name": table.name, "error": place + reason, "record": record}
            self.table.add([{**reject, "_dlt_id": row_id}])

    def check(self, table: Table) -> None:
        counts, limit = table.counts, table.max_rejected
        replaces = table.disposition == "replace"
        # A cursor stays behind rejected rows, so they come again, and may be all that comes.
        fresh = counts.rejected - self._seen_before[table.name] * (
            table.has_cursor and not replaces
        )
        if limit is None:
            # A table that is replaced would lose the rejected rows, whatever their reason.
            expected = 0 if replaces and table.layout.agreed else self._expected[table.name]
            too_many = 2 * (counts.rejected - expected) > counts.read
        elif str(limit).endswith("%"):
            too_many = 100 * fresh > float(str(limit)[:-1]) * counts.read
        else:
            too_many = fresh > int(limit)
        if too_many and not table.parent:
            common = Counter(counts.reject_reasons).most_common(3)
            raise RunError(
                f"table '{table.name}': {counts.rejected:,} of {counts.read:,} rows were rejected, "
                f"which is more than max_rejected ({'half' if limit is None else limit}), "
                "so nothing was loaded" + "".join(f"\n  {n:,} × {why}" for why, n in common),
                table.layout.misspelt_key()
                or "Correct the source or the model, or raise `max_rejected` for this table.",
            )

    def finish(self) -> list[Table]:
        """`_rejected`, if there is anything to write to it."""
        if NAME in self._target.before and NAME not in self._target.schema.tables:
            # A refresh drops the table, which holds the rejects of other pipelines too.
            rows = self._select("table_name", "error", "record", "_dlt_id", "_dlt_load_id")
            ours = {*self._target.before, *self._expected}
            if others := [row for row in rows if row["table_name"] not in ours]:
                self.table.add(others)
        if not self._is_used:
            return []
        self.table.flush()
        return [self.table]

    @cached_property
    def _stored(self) -> set[str]:
        rows = self._select("_dlt_id") if self.table.layout.is_stored else []
        return {row["_dlt_id"] for row in rows}

    def _select(self, *columns: str) -> list[Row]:
        client = self._target.client()
        if isinstance(client, WithSqlClient):
            with suppress(DatabaseUndefinedRelation), client.sql_client as sql:
                names = ", ".join(map(sql.escape_column_name, columns))
                rows = sql.execute_sql(f"select {names} from {sql.make_qualified_table_name(NAME)}")
                return [dict(zip(columns, row, strict=True)) for row in rows or []]
        return []
