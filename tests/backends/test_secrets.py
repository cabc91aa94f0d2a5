"""No SQL shows a secret that the project gave to DuckDB."""

from urllib.parse import urlsplit

import pytest
from support.backends import Shop, destination
from support.servers import new_database

pytestmark = pytest.mark.slow
EVERYTHING = " union all ".join(
    f"select said::varchar as said from duckdb_{what}() said"
    for what in ("databases", "settings", "secrets", "variables")
)


def test_neither_a_query_nor_a_model_nor_a_client_sees_a_lakes_secrets(tmp_path, monkeypatch):
    with destination("ducklake", tmp_path) as entry, new_database() as other:
        other.execute("create table rates as select 7 as rate")
        keys = entry["credentials"]["storage"]["credentials"]
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["aws_access_key_id"])
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["aws_secret_access_key"])
        entry["dbt"] = {
            "attach": [{"path": other.url, "type": "postgres", "alias": "app", "read_only": True}],
            "secrets": [{"type": "http", "name": "own", "bearer_token": "own-t0ken"}],
        }
        files = {
            "transformations/marts/dbt_project.yml": "name: marts\nprofile: default",
            "transformations/marts/models/seen.sql": "{{ config(materialized='table') }}"
            + EVERYTHING
            + " union all select $${{ target }}$$"
            + " union all select 'rate ' || rate from app.public.rates",
        }
        shop = Shop(tmp_path, entry, files=files, transformations={"marts": {"inputs": ["raw"]}})
        ran = shop.give(items=[{"id": 1}]).ok("run").output
        with shop.api().pipeline("shop").sql_client() as client:
            by_client = str(client.execute_sql(EVERYTHING))
        by_query = shop.ok("dataset", "raw", "query", EVERYTHING, "--json").output
        by_model = str(shop.rows("marts", "from seen"))

    assert "rate 7" in by_model and "name=own" in by_model
    assert all("uri=redacted" in said for said in (by_client, by_query, by_model))
    for secret in (other.password, keys["aws_secret_access_key"], "own-t0ken"):
        assert secret not in ran + by_client + by_query + by_model
        assert shop.files_holding(secret) == []


def test_a_catalog_whose_address_has_no_password_shares_the_history(tmp_path, monkeypatch):
    with destination("ducklake", tmp_path) as entry:
        url = entry["credentials"]["catalog"]
        monkeypatch.setenv("PGPASSWORD", password := urlsplit(url).password)
        entry["credentials"]["catalog"] = url.replace(f":{password}@", "@")
        runner, laptop = (Shop(tmp_path / name, entry) for name in ("runner", "laptop"))
        assert "lake_catalog" not in runner.load(items=[{"id": 1}]).output
        assert len(laptop.api().monitor.runs()) == 1
