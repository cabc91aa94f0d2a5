"""Keeps PostgreSQL's address out of `attach`, whose path any query can show.

DuckDB shows the `uri` of a secret to nobody.
"""

from project.backends.dbt_target import DbtTarget
from project.sql import literal


def create_secret(name: str, address: str) -> str:
    return f"create secret if not exists {name} (type postgres, uri {literal(address)})"


def add_secret(target: DbtTarget, name: str, address: str) -> None:
    """`address` is as the profile has it, so a stand-in for one that holds a password."""
    secret = {"type": "postgres", "name": name, "uri": address}
    target.output["secrets"] = [*target.output.get("secrets", []), secret]


def hide_attached(target: DbtTarget) -> None:
    """For the PostgreSQL databases that the user has dbt-duckdb attach."""
    for number, attached in enumerate(target.output.get("attach", [])):
        given = {**(attached.get("options") or {}), **attached}
        is_postgres = str(given.get("type")).lower() == "postgres"
        if is_postgres and given.get("alias") and given.get("path") and "secret" not in given:
            add_secret(target, name := f"project_attached_{number}", attached["path"])
            attached |= {"path": "", "secret": name}
