"""One table of a load: takes pages, passes their lists on to nested tables, and spools the rest."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from dlt.common.destination.utils import resolve_merge_strategy
from dlt.common.normalizers.json.helpers import get_nested_row_hash
from dlt.common.normalizers.json.relational import DataItemNormalizer

from project.errors import RunError, UsageError
from project.outcome import TableCounts
from project.rows import keys
from project.rows.columns import TEXT, Column
from project.rows.convert import packed
from project.rows.flatten import Flat, explode, flatten
from project.rows.layout import Layout, UnfitRow
from project.rows.pages import Page, Row, Values, as_list, place_of, take
from project.rows.spool import Spool
from project.rows.target import Target

CHUNK_ROWS = 10_000
# Beside a page: each row's cursor value, or for a nested row the number of its root row.
RANK, ROOT = "rank", "root"
# A table hint for copies, whose rows are to stay traceable to the loads that first stored them.
KEEPS_LOAD_ID = "x-keeps-load-id"
Reject = Callable[["Table", str, Row], None]


class Table:
    def __init__(
        self, name: str, target: Target, spool: Spool, reject: Reject, parent: "Table | None" = None
    ) -> None:
        self.name, self.target, self.parent = name, target, parent
        self.root: Table = parent.root if parent else self
        self.layout = Layout(target, name, parent.layout if parent else None)
        self.counts = TableCounts()
        self.nested: dict[str, Table] = {}
        self.strategy: str | None = None
        self.max_rejected: int | str | None = None
        self.wanted_empty = False
        self.has_dicts = False
        self.sizes: list[int] = []
        self._spool, self._reject = spool, reject
        self._side = {side: Column(target.caps) for side in (RANK, ROOT)}
        self._rows: list[Row] = []
        self._ranks: list[Any] = []

    @property
    def disposition(self) -> str:
        return self.root.layout.hints.get("write_disposition", "append")

    def declare(self, hints: Any) -> None:
        self.layout.declare(hints)
        table = self.layout.hints
        if not self.parent:
            self.strategy = resolve_merge_strategy({self.name: table}, table, self.target.caps)

    def require_key(self) -> None:
        has_key = self.layout.having("primary_key") or self.layout.having("merge_key")
        needs_none = self.strategy == "scd2" or "x-merge-destination-scope" in self.layout.hints
        if self.disposition == "merge" and not has_key and not needs_none:
            raise UsageError(
                f"table '{self.name}' is to be merged but has no key, so every run would "
                "add its rows again",
                "Give it a `primary_key` or a `merge_key`, or another `write_disposition`.",
            )

    def child(self, name: str, nested: bool = True) -> "Table":
        """The table for one of this table's lists. With a key of its own it is not nested."""
        if name not in self.nested:
            parent = self if nested else None
            self.nested[name] = Table(name, self.target, self._spool, self._reject, parent)
        return self.nested[name]

    def family(self) -> Iterator["Table"]:
        yield self
        for table in self.nested.values():
            yield from table.family()

    def add(self, page: Page, ranks: Values | None = None) -> None:
        if isinstance(page, list):
            self._rows += page
            self._ranks += [None] * len(page) if ranks is None else as_list(ranks)
            if len(self._rows) >= CHUNK_ROWS:
                self.flush()
        else:
            self.flush()
            self._store(page, {} if ranks is None else {RANK: ranks}, self.depth())

    def flush(self) -> None:
        rows, ranks, self._rows, self._ranks = self._rows, self._ranks, [], []
        for start in range(0, len(rows), CHUNK_ROWS):
            part = slice(start, start + CHUNK_ROWS)
            self._store(rows[part], {RANK: ranks[part]}, self.depth())

    def winners(self) -> pa.Array | None:
        """For each row, whether it is the last of its key; None if every row is."""
        key = self.layout.having("primary_key") or (
            self.layout.having("x-row-version") if self.strategy == "scd2" else []
        )
        total = sum(self.sizes)
        if self.disposition != "merge" or not key or total < 2:
            return None
        sort = next(iter(self.layout.having("dedup_sort")), None)
        order = self.layout.hints["columns"][sort]["dedup_sort"] if sort else "desc"
        rank = self.layout.columns.get(sort or "", self._side[RANK])
        rank.type = rank.type or TEXT
        columns = [*(self.layout.columns[name] for name in key), rank]
        names = [*(f"part{n}" for n in range(len(key))), "rank", "number"]
        schema = pa.schema(
            zip(names, [*(c.arrow_type() for c in columns), pa.int64()], strict=True)
        )
        batches = (
            pa.record_batch(
                [*(c.read(n, size) for c in columns), pa.arange(end - size, end)], schema
            )
            for n, (size, end) in enumerate(zip(self.sizes, accumulate(self.sizes), strict=True))
        )
        with TemporaryDirectory(dir=self.target.pipeline.working_dir) as folder:
            reader = pa.RecordBatchReader.from_batches(schema, batches)
            losers = keys.superseded(reader, "asc" if order == "asc" else "desc", folder)
        self.counts.superseded = len(losers)
        return pc.invert(pc.is_in(pa.arange(0, total), losers)) if len(losers) else None

    def root_numbers(self, chunk: int, start: int) -> pa.Array:
        if self.parent:
            return self._side[ROOT].parts[chunk]()
        return pa.arange(start, start + self.sizes[chunk])

    def depth(self) -> int:
        of_source = DataItemNormalizer.get_normalizer_config(self.target.schema).get("max_nesting")
        own = self.layout.hints.get("x-normalizer", {}).get("max_nesting")
        return next(depth for depth in (own, of_source, 1000) if depth is not None)

    def _store(self, page: Page, beside: dict[str, Values], depth: int) -> None:
        flat = flatten(page, self.layout, depth)
        given_ids = flat.columns.pop(self.target.own_columns[0], None)
        if not self.layout.hints.get(KEEPS_LOAD_ID):
            flat.columns.pop(self.target.own_columns[1], None)
        try:
            refusals = self.layout.admit(flat.columns, len(page), not isinstance(page, list))
        except UnfitRow as error:
            (row,) = as_list(take(page, [error.position]))
            raise RunError(place_of(row) + error.message, error.hint) from None
        if refusals:
            refused = sorted(refusals)
            for position, row in zip(refused, as_list(take(page, refused)), strict=True):
                self._reject(self, refusals[position], row)
            rest = [position for position in range(len(page)) if position not in refusals]
            if rest:
                self._store(take(page, rest), {k: take(v, rest) for k, v in beside.items()}, depth)
        elif len(page):
            self.has_dicts |= isinstance(page, list)
            self._keep(page, flat, beside, given_ids, depth)

    def _keep(
        self, page: Page, flat: Flat, beside: dict[str, Values], given_ids: Any, depth: int
    ) -> None:
        chunk, start = len(self.sizes), sum(self.sizes) if flat.lists else 0
        self.sizes.append(len(page))
        ids = self._ids(page, flat, beside, given_ids)
        links = {k: v for k, v in beside.items() if k not in self._side}
        if ids is not None:
            links[self.target.own_columns[0]] = ids
        for name, values in links.items():
            self.layout.own_column(name).parts[chunk] = self._spool.put(values)
        for name, values in flat.columns.items():
            self.layout.columns[name].parts[chunk] = self._spool.put(values)
        if ROOT in beside:
            self._side[ROOT].parts[chunk] = self._spool.put(beside[ROOT])
        elif self.disposition == "merge" and RANK in beside:
            self._keep_ranks(chunk, beside[RANK])
        for name, lists in flat.lists.items():
            self._pass_on(name, as_list(lists), ids, beside, self.root_numbers(chunk, start), depth)

    def _keep_ranks(self, chunk: int, ranks: Values) -> None:
        column = self._side[RANK]
        if isinstance(ranks, list):
            if not (kinds := set(map(type, ranks)) - {type(None)}):
                return
            ranks = packed(ranks, kinds)
        from_arrow = not isinstance(ranks, list)
        column.type = column.type or column.infer(ranks, self.target.schema, from_arrow)
        if misfits := column.convert(ranks)[1]:
            column.widen(ranks, as_list(take(ranks, misfits)), to_text=True)
        column.parts[chunk] = self._spool.put(ranks)

    def _ids(
        self, page: Page, flat: Flat, beside: dict[str, Values], given: Any
    ) -> pa.Array | None:
        """Ids for the rows, or None if any will do and they can be made when writing."""
        id_name, _, parent_id, place, _ = self.target.own_columns
        by_content = self.root.strategy == "scd2" and id_name in self.root.layout.having(
            "x-row-version"
        )
        by_key = self.root.strategy in ("upsert", "insert-only", "cdc") and self.has_dicts
        if self.parent and (by_content or by_key):
            pairs = zip(as_list(beside[parent_id]), as_list(beside[place]), strict=True)
            ids = pa.array([get_nested_row_hash(parent, self.name, at) for parent, at in pairs])
        elif by_content:
            ids = keys.hashed_ids(as_list(page))
        elif by_key and (key := self.layout.having("primary_key")):
            parts = zip(*(as_list(flat.columns[name]) for name in key), strict=True)
            ids = keys.hashed_ids(dict(zip(key, part, strict=True)) for part in parts)
        elif flat.lists or given is not None:
            ids = keys.random_ids(len(page))
        else:
            return None
        return (
            ids
            if given is None
            else pc.coalesce(Column(self.target.caps, TEXT).convert(given)[0], ids)
        )

    def _pass_on(
        self,
        name: str,
        lists: list[Any],
        ids: Any,
        beside: dict[str, Values],
        roots: pa.Array,
        depth: int,
    ) -> None:
        rows, parents, places, in_lists = explode(lists)
        if not rows:
            return
        table = self.child(name)
        table.counts.read += len(rows)
        if not table.parent:
            table.add(rows)
            return
        _, _, parent_id, place, root_id = self.target.own_columns
        of_parents = pa.array(parents, pa.int64())
        links = {
            parent_id: ids.take(of_parents),
            place: pa.array(places, pa.int64()),
            ROOT: roots.take(of_parents),
        }
        if table.needs_root_id():
            links[root_id] = beside.get(root_id, ids).take(of_parents)  # type: ignore[union-attr]
        table._store(rows, links, depth - 1 - in_lists)

    def needs_root_id(self) -> bool:
        root_id, columns = self.target.own_columns[4], self.layout.columns
        config = DataItemNormalizer.get_normalizer_config(self.target.schema)
        wanted = config.get("root_key_propagation")
        if wanted is None:
            wanted = self.root.strategy not in (None, "scd2")
        if wanted and root_id not in columns and any(c.stored for c in columns.values()):
            raise RunError(
                f"table '{self.root.name}' was not loaded for merging, so its rows in "
                f"'{self.name}' cannot be matched to it",
                "Run with --full-refresh once.",
            )
        return (
            bool(wanted)
            or root_id in columns
            or bool(self.parent and root_id in self.parent.layout.columns and self.parent.parent)
        )
