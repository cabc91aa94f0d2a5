"""PostgreSQL. dbt's process imports parts of this package, so dlt is imported late."""


def __getattr__(name: str) -> type:
    if name == "BACKEND":
        from project.backends.postgres.backend import Postgres

        return Postgres
    raise AttributeError(name)
