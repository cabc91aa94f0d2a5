import pytest

from project.run.lineage.graph import Lineage
from project.run.lineage.models import link_model
from project.transform.column_lineage import Place, follow

KNOWN = {
    Place("raw", "orders"): ["id", "who", "net price"],
    Place("raw", "people"): ["who", "name"],
}
MART = Place("marts", "m")


def lineage_of(sql, dialect="duckdb"):
    graph = Lineage()
    graph.columns = {**KNOWN, MART: ["x"]}
    for table in KNOWN:
        graph.link(table, MART)
    link_model(graph, MART, follow(sql, dialect, Place.of, graph.columns.get))
    return graph


def next_to(graph, name, downstream=False):
    stops = graph.way(graph.find(name), downstream)
    return [stop.kind if " " in stop.name[:5] else stop.name for stop in stops if stop.depth == 1]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ('select "Net Price" * ID as X from "db"."raw"."Orders"', ["id", "net price"]),
        ("with a as (select * exclude who from raw.orders) select id as x from a", ["id"]),
        ("select name as x from raw.orders join raw.people using (who)", ["name"]),
        ("select id as x from raw.orders union all select name from raw.people", ["id", "name"]),
        ("select (select max(name) from raw.people) as x from raw.orders", ["name"]),
        ("select sum(id) over (order by who) as x from raw.orders", ["id", "who"]),
        ("select count(*) as x from raw.orders", ["orders", "people"]),
        ("select t.x from raw.orders, unnest([id]) as t(x)", ["id"]),
        ("select 1 as x", ["note"]),
        ("select x from read_csv('a.csv')", ["unknown"]),
        ("select * from elsewhere.other", ["unknown"]),
        ("select x from elsewhere.one, elsewhere.two", ["unknown"]),
        ("select columns('i.*') as x from raw.orders", ["unknown"]),
    ],
)
def test_what_a_column_is_made_from(sql, expected):
    assert [name.rpartition(".")[2] for name in next_to(lineage_of(sql), "marts.m.x")] == expected


@pytest.mark.parametrize("dialect", ["snowflake", "postgres", "trino", "bigquery"])
def test_names_fold_in_every_dialect(dialect):
    graph = lineage_of("select x from (select *, Id as X from Db.RAW.orders) as a", dialect)
    assert next_to(graph, "MARTS.M.X") == ["raw.orders.id"]


def test_a_column_feeds_the_rows_that_it_chooses_and_perhaps_what_cannot_be_followed():
    graph = lineage_of("select id as x from raw.orders where who in (select name from raw.people)")
    assert graph.marts_fed_by(Place("raw", "orders", "id")) == ["marts.m.x"]
    for column in ("raw.orders.who", "raw.people.name"):
        assert next_to(graph, column, downstream=True) == ["marts.m"]
    assert next_to(graph, "raw.people.who", downstream=True) == []
    link_model(graph, MART, None)
    assert next_to(graph, "raw.people.who", downstream=True) == ["unknown"]
