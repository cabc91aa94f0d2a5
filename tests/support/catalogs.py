"""All that a database holds, read with no help from the product, and how two such readings differ.

A reading maps `schema.name` to a relation's facts, and `function …`, `sequence …` and the like to
theirs. Every value is text, as the database itself spells it.
"""

from collections import Counter, defaultdict
from contextlib import closing

import duckdb

from project.sql import identifier

HERE = "database_name = current_database()"
DUCKDB_RELATIONS = f"""
    select schema_name, table_name, 'table', comment, null from duckdb_tables() where {HERE}
    union all select schema_name, view_name, 'view', comment, sql from duckdb_views()
    where {HERE} and not internal"""
DUCKDB_COLUMNS = f"""
    select schema_name, table_name, column_name, data_type, not is_nullable,
        nullif(column_default, 'NULL'), comment
    from duckdb_columns() where {HERE} and not internal order by column_index"""
DUCKDB_PARTS = f"""
    select schema_name, table_name, constraint_text from duckdb_constraints() where {HERE}
    union all select schema_name, table_name, concat_ws(' ', 'index', is_unique, expressions)
    from duckdb_indexes() where {HERE}"""
DUCKDB_OTHERS = f"""
    select 'schema ' || schema_name, '' from duckdb_schemas() where {HERE} and not internal
    union all select format('function {{}}.{{}}', schema_name, function_name), macro_definition
    from duckdb_functions() where {HERE} and not internal
    union all select format('sequence {{}}.{{}}', schema_name, sequence_name), sql
    from duckdb_sequences() where {HERE}
    union all select format('type {{}}.{{}}', schema_name, type_name), labels::text
    from duckdb_types() where {HERE} and not internal"""

SCHEMAS = """with schemas as (select oid, nspname, nspacl from pg_namespace
        where nspname !~ '^pg_' and nspname <> 'information_schema'),
    relations as (select c.*, nspname from pg_class c join schemas n on n.oid = relnamespace
        where relkind in ('r', 'p', 'v', 'm'))"""
POSTGRES_RELATIONS = f"""{SCHEMAS}
    select nspname, relname, relkind::text || relpersistence::text,
        obj_description(oid, 'pg_class'), pg_get_viewdef(oid) from relations"""
POSTGRES_COLUMNS = f"""{SCHEMAS}
    select nspname, relname, attname, format_type(atttypid, atttypmod), attnotnull,
        concat(attgenerated, attidentity, pg_get_expr(adbin, adrelid)),
        col_description(r.oid, attnum)
    from relations r join pg_attribute on attrelid = r.oid
    left join pg_attrdef on (adrelid, adnum) = (r.oid, attnum)
    where attnum > 0 and not attisdropped order by attnum"""
# dbt names its indexes by the clock, and PostgreSQL numbers the names that are taken.
POSTGRES_PARTS = f"""{SCHEMAS}
    select nspname, relname, part from relations r, lateral (
        select pg_get_constraintdef(oid) from pg_constraint where conrelid = r.oid
        union all select regexp_replace(pg_get_indexdef(indexrelid), 'INDEX .*? ON', 'INDEX ON')
        from pg_index where indrelid = r.oid
        union all select pg_get_triggerdef(oid) from pg_trigger
        where tgrelid = r.oid and not tgisinternal
        union all select concat('policy ', polname, ' ', pg_get_expr(polqual, polrelid))
        from pg_policy where polrelid = r.oid
        union all select 'row security' where relrowsecurity
        union all select 'grant ' || privilege_type || ' to ' || grantee::regrole
        from aclexplode(relacl) where grantee <> relowner
    ) parts (part)"""
POSTGRES_OTHERS = f"""{SCHEMAS}
    select 'schema ' || nspname, coalesce(nspacl::text, '') from schemas
    union all select 'function ' || p.oid::regprocedure, prosrc
    from pg_proc p join schemas n on n.oid = pronamespace
    union all select 'sequence ' || schemaname || '.' || sequencename, last_value::text
    from pg_sequences
    union all select 'type ' || enumtypid::regtype,
        string_agg(enumlabel, ',' order by enumsortorder)
    from pg_enum group by enumtypid"""


def of_duckdb(connection):
    """The connection's current database, which may be a DuckLake."""
    connection.execute("set TimeZone = 'UTC'")
    queries = DUCKDB_RELATIONS, DUCKDB_COLUMNS, DUCKDB_PARTS, DUCKDB_OTHERS
    return _read(lambda sql: connection.execute(sql).fetchall(), duckdb.Error, *queries)


def of_postgres(url):
    import psycopg2

    def rows(sql):
        cursor.execute(sql)
        return cursor.fetchall()

    with closing(psycopg2.connect(url, options="-c TimeZone=UTC")) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        queries = POSTGRES_RELATIONS, POSTGRES_COLUMNS, POSTGRES_PARTS, POSTGRES_OTHERS
        return _read(rows, psycopg2.Error, *queries)


def _read(rows, error, relations, columns, parts, others):
    columns_of, parts_of = _by_relation(rows(columns)), _by_relation(rows(parts))
    found = {name: {"definition": definition} for name, definition in rows(others)}
    for schema, name, kind, comment, definition in rows(relations):
        own = columns_of[schema, name]
        texts = ", ".join(f"{identifier(column)}::text" for column, *_ in own)
        try:
            held = [list(row) for row in rows(f"select {texts} from {identifier(schema, name)}")]
        except error:
            held = [["cannot be read"] * len(own)]
        found[f"{schema}.{name}"] = {
            "kind": kind,
            "comment": comment,
            "definition": definition,
            "columns": own,
            "parts": sorted(parts_of[schema, name]),
            "rows": held,
        }
    return found


def _by_relation(rows):
    grouped = defaultdict(list)
    for schema, name, *rest in rows:
        grouped[schema, name].append(rest)
    return grouped


def differences(expected, found):
    """A line for each fact that differs. The order of rows does not count."""
    lines = [f"{name} is missing" for name in expected.keys() - found.keys()]
    lines += [f"{name} should not be there" for name in found.keys() - expected.keys()]
    for name in expected.keys() & found.keys():
        for fact, wanted in expected[name].items():
            got = found[name][fact]
            if fact == "rows":
                wanted, got = Counter(map(tuple, wanted)), Counter(map(tuple, got))
                wanted, got = list((wanted - got).elements()), list((got - wanted).elements())
            if got != wanted:
                lines.append(f"{name}, {fact}: {got!s:.400} in place of {wanted!s:.400}")
    return sorted(lines)
