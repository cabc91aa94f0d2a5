"""What each column of one query is made from, as sqlglot tells it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.dialects import Dialect
from sqlglot.lineage import Node, lineage, to_node
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, build_scope, find_all_in_scope


class Place(NamedTuple):
    """A column or, with no `column`, a table's rows. In lower case, as SQL folds names."""

    dataset: str
    table: str
    column: str = ""

    @classmethod
    def of(cls, dataset: str, table: str, column: str = "") -> "Place":
        return cls(dataset.lower(), table.lower(), column.lower())

    @property
    def rows(self) -> "Place":
        return self._replace(column="")

    def __str__(self) -> str:
        return ".".join(filter(None, self))


# Turns a schema's and a table's name in the SQL into the table's place.
Locate = Callable[[str, str], Place]


@dataclass
class Inputs:
    columns: set[Place] = field(default_factory=set)
    counts_rows: bool = False
    is_partial: bool = False
    # Whether the values are those of `columns` as they are, under whatever name.
    is_copy: bool = True


@dataclass
class Query:
    # Under "*" is what a star gives whose columns are not known.
    outputs: dict[str, Inputs]
    # What its conditions and joins read.
    conditions: Inputs
    # What it looks up in `_dlt_loads`, as `dlt_new_loads` does.
    load_ids: Inputs


def follow(
    sql: str,
    dialect: str,
    locate: Locate,
    columns_of: Callable[[Place], list[str] | None],
    stored: Sequence[str] = (),
) -> Query:
    """`stored` are the columns that the query is known to give."""
    folded = Dialect.get_or_raise(f"{dialect}, normalization_strategy=lowercase")
    query = sqlglot.parse_one(sql, read=folded)
    for name in query.find_all(exp.Identifier):
        name.set("this", name.this.lower())
    schema: dict[str, Any] = {}
    for named in query.find_all(exp.Table, exp.Column):
        named.set("catalog", None)
        if isinstance(named, exp.Table) and (columns := columns_of(locate(named.db, named.name))):
            schema.setdefault(named.db, {})[named.name] = dict.fromkeys(columns, "unknown")
    tables = {(table.db, table.name) for table in query.find_all(exp.Table) if table.db}
    if stored and len(tables) == 1 and not schema and (columns := _not_made(query, stored)):
        [(db, table)] = tables
        schema[db] = {table: dict.fromkeys(columns, "unknown")}
    query = qualify(query, dialect=folded, schema=schema, validate_qualify_columns=False)
    root = build_scope(query)
    assert root

    def add(inputs: Inputs, start: Node) -> Inputs:
        for node in start.walk():
            made = node.expression
            if isinstance(made, exp.Table) and made.db and node.name != "*":
                column = exp.to_column(node.name, dialect=folded).name
                inputs.columns.add(locate(made.db, made.name)._replace(column=column))
            elif isinstance(made, exp.Table | exp.Placeholder | exp.Columns) or made.is_star:
                inputs.is_partial = True
            elif not isinstance(made.unalias(), exp.Column | exp.SetOperation):
                inputs.is_copy = False
                counts = made.find_all(exp.Count)
                inputs.counts_rows |= any(not count.find(exp.Column) for count in counts)
        return inputs

    conditions, load_ids = Inputs(), Inputs()
    for scope, column in _in_conditions(root):
        source = scope.sources.get(column.table)
        for inputs in [conditions, load_ids] if _is_load_id(column) else [conditions]:
            if isinstance(source, Scope):
                add(inputs, to_node(column.name, source, folded, trim_selects=False))
            elif source and source.db:
                inputs.columns.add(locate(source.db, source.name)._replace(column=column.name))
            else:
                inputs.is_partial = True
    nodes = lineage(None, query, schema=schema, dialect=folded, scope=root, trim_selects=False)
    outputs = {name: add(Inputs(), node) for name, node in nodes.items()}
    # DuckDB's `columns(…)` stands for columns that only it can name.
    for inputs in outputs.values() if query.find(exp.Columns) else ():
        inputs.is_partial = True
    return Query(outputs, conditions, load_ids)


def _not_made(query: exp.Expr, stored: Sequence[str]) -> list[str]:
    """The columns of its one table, which cannot be looked at: the names that it does not make."""
    if any(not table.db and not table.name for table in query.find_all(exp.Table)):
        return []  # It reads a file or a function too.
    made = {
        alias.alias
        for alias in query.find_all(exp.Alias)
        if all(column.name != alias.alias for column in alias.find_all(exp.Column))
    }
    named = [column.name for column in query.find_all(exp.Column) if not column.is_star]
    return [name for name in dict.fromkeys([*stored, *named]) if name not in made]


def _is_load_id(column: exp.Column) -> bool:
    test = column.find_ancestor(exp.In, exp.Select)
    loads = test.args.get("query") if isinstance(test, exp.In) else None
    return bool(loads and any(table.name == "_dlt_loads" for table in loads.find_all(exp.Table)))


def _in_conditions(root: Scope) -> Iterator[tuple[Scope, exp.Column]]:
    for scope in root.traverse():
        parts = scope.expression.args
        clauses = [parts.get(key) for key in ("where", "having", "qualify")]
        clauses += [join.args.get("on") for join in parts.get("joins") or ()]
        # All that a subquery in a condition selects is part of that condition.
        if scope.is_subquery and scope.expression.find_ancestor(exp.Where, exp.Having):
            clauses += parts.get("expressions") or ()
        for clause in filter(None, clauses):
            yield from ((scope, column) for column in find_all_in_scope(clause, exp.Column))
