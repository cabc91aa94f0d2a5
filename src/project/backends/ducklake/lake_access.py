"""The lake for others: what a tool attaches it with, and where machines share their history."""

from functools import partial
from typing import cast

import dlt
from dlt.destinations.impl.postgres.configuration import PostgresCredentials

from project.backends.access.storage import as_options
from project.backends.connection import Connection
from project.backends.ducklake.lake import Lake
from project.backends.shelf import FolderShelf, Shelf, TableShelf
from project.environment.patches.destinations import Factory
from project.environment.patches.postgres_clients import poolable
from project.sql import identifier, literal

OUR_OWN = ("data_inlining_row_limit", "automatic_migration", "meta_secret")


def connection(lake: Lake, schema: str) -> Connection:
    credentials, (path, options) = lake.credentials, lake.attachment()
    found = Connection({})
    if not lake.catalog_file:
        path = f"ducklake:postgres:{found.libpq(credentials.catalog)}"
    found.settings = {"database": path, "schema": schema}
    found.open_bucket(credentials.storage)
    listed = as_options({key: options[key] for key in options if key not in OUR_OWN})
    found.duckdb += [f"set {key} = {literal(v)}" for key, v in lake.catalog.settings.items()]
    name = credentials.ducklake_name
    found.duckdb += [f"attach {literal(path)} as {identifier(name)} (read_only, {listed})"]
    found.duckdb += [f"use {identifier(name, schema)}"]
    return found


def shelf(lake: Lake) -> Shelf:
    """Beside the catalog, and not in the lake, where each run would add a snapshot."""
    if lake.catalog_file:
        return FolderShelf(f"{lake.catalog_file}.history")
    login = PostgresCredentials(lake.catalog_url)
    login.resolve()  # dlt would ask for a password, which libpq may find itself or not need.
    postgres = poolable(cast(Factory, dlt.destinations.postgres))
    catalog = partial(postgres, login, destination_name="lake_catalog")
    return TableShelf(catalog, f"{lake.metadata_schema}_history")
