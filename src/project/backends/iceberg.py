"""Iceberg tables in a folder or a bucket, with a SQL or a REST catalog, or with none."""

from collections.abc import Iterator
from typing import Any, ClassVar

from dlt.common.configuration.specs import ConnectionStringCredentials
from dlt.common.storages import FilesystemConfiguration

from project.backends.access.postgres import connect
from project.backends.base import SQLITE_IN_USE
from project.backends.filesystem import Filesystem
from project.backends.tables.placement import Placement
from project.backends.tables.removal import CatalogRemover
from project.environment.config import dig, merge
from project.errors import ProjectError, RunError, suggest

CATALOG_TYPES = ("sql", "rest")
CATALOG_KEYS = {"uri", "drivername"}
# The second is the first's older name. Either may stand under `capabilities`, or beside it.
LAYOUT_KEYS = ("table_location_layout", "table_root_layout")
CAPABILITIES = ("register_new_tables", *LAYOUT_KEYS)
YES, NO = ("true", "yes", "1"), ("false", "no", "0")


class Iceberg(Filesystem):
    in_use_signs = (SQLITE_IN_USE,)  # Of its catalog.
    extra = ("iceberg", "pyiceberg")
    extras_to_share = ("postgres", "s3")
    table_format = "iceberg"
    remover_class: ClassVar[type[CatalogRemover]] = CatalogRemover
    extensions = ("avro", "iceberg")
    own_keys: ClassVar[tuple[str, ...]] = (
        "catalog_type",
        "catalog_name",
        "filesystem",
        "table_properties",
        "capabilities",
        *LAYOUT_KEYS,
    )

    def complete(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """`credentials` are the catalog's, unless they are a bucket's keys."""
        arguments = dict(arguments)
        given = arguments.get("credentials")
        if isinstance(given, str) or CATALOG_KEYS & set(given or ()):
            # An empty mapping keeps dlt from finding the catalog's in a weaker layer.
            arguments |= {"catalog": given, "credentials": {}}
        arguments["iceberg_table_properties"] = merge(
            arguments.get(key) for key in ("iceberg_table_properties", "table_properties")
        )
        return super().complete(_with_bucket(arguments))

    def mistakes(self) -> Iterator[ProjectError]:
        yield from super().mistakes()
        kind = self.dlt_settings.get("catalog_type", "sql")
        if kind not in CATALOG_TYPES:
            yield self.error(
                "catalog_type",
                f"has the catalog type '{kind}', which open-source dlt does not offer",
                "Use sql or rest, with the tables' bucket under `filesystem`.",
            )
        yield from self._layout_mistakes()

    def _layout_mistakes(self) -> Iterator[ProjectError]:
        given = self.dlt_settings.get("capabilities") or {}
        if not isinstance(given, dict):
            yield self.error("capabilities", "needs a mapping here", suggest("", CAPABILITIES))
            return
        for key in given.keys() - CAPABILITIES:
            problem = f"has the unknown capability '{key}'"
            yield self.error("capabilities", problem, suggest(key, CAPABILITIES))
        if str(given.get("register_new_tables", True)).lower() not in YES + NO:
            yield self.error("capabilities", "needs true or false for `register_new_tables`", None)
        placement = self.placement()
        if not placement.layout:
            return
        key = next((key for key in LAYOUT_KEYS if key in self.dlt_settings), "capabilities")
        hint = "As in: {dataset_name}/{table_name}. It may hold {location_tag} too."
        try:
            places = {placement.planned(dataset, table) for dataset in "ab" for table in "ab"}
        except (LookupError, ValueError, AttributeError) as error:
            yield self.error(key, f"has a layout that cannot be filled in: {error}", hint)
            return
        protocol = FilesystemConfiguration.parse_protocol(placement.layout)
        if len(places) < min(4, 2 * len(self._datasets)) or (
            placement.planned("a", "a") == placement.planned("a", "b")
        ):
            yield self.error(key, "has a layout that would put two tables in one folder", hint)
        elif "://" in placement.layout and protocol != self.protocol:
            problem = f"has a layout on {protocol}://, and a bucket_url on {self.protocol}://"
            yield self.error(key, problem, "Put both on one kind of storage.")

    def placement(self) -> Placement:
        settings = self.dlt_settings
        given = settings.get("capabilities") or {}
        refuses = str(given.get("register_new_tables")).lower() in NO
        placeholders = settings.get("extra_placeholders") or {}
        # With no catalog of its own, the files are all that tells of a table.
        return Placement(_layout(settings), placeholders, not (refuses and settings.get("catalog")))

    @property
    def is_local(self) -> bool:
        return super().is_local or "sqlite" in str(self.dlt_settings.get("catalog"))

    def catalog(self) -> dict[str, str] | None:
        given = self.dlt_settings.get("catalog")
        is_rest = isinstance(given, dict) and "uri" in given
        kind = self.dlt_settings.get("catalog_type", "rest" if is_rest else "sql")
        if not given and kind == "rest":
            raise self.declared.missing("credentials", "uri")
        if not given:
            return None
        name = self.dlt_settings.get("catalog_name", self.name)
        if kind == "sql":
            return {
                "name": name,
                "type": kind,
                "uri": self._database(given),
                "warehouse": self.location,
            }
        properties = dict(given) if isinstance(given, dict) else {"uri": given}
        properties |= properties.pop("properties", {})
        headers = {f"header.{key}": value for key, value in properties.pop("headers", {}).items()}
        return {**properties, **headers, "name": name, "type": kind}

    def _database(self, given: str | dict[str, str]) -> str:
        credentials = ConnectionStringCredentials(
            given.get("uri", given) if isinstance(given, dict) else given
        )
        if credentials.drivername.startswith("sqlite") and credentials.database != ":memory:":
            path = self.local_path(credentials.database or f"{self.name}.sqlite")
            path.parent.mkdir(parents=True, exist_ok=True)
            return f"sqlite:///{path}"
        if credentials.drivername in ("postgres", "postgresql"):
            credentials.drivername = "postgresql+psycopg2"
        return credentials.to_native_representation()

    def check(self) -> None:
        super().check()
        catalog = self.catalog()
        if catalog and catalog["uri"].startswith("postgresql"):
            connect(catalog["uri"], f"the catalog of {self.what}").close()
        elif catalog and catalog["type"] == "rest":
            # The catalog would list files in this machine's data folder, which `clean` removes.
            if not _with_bucket(self.declared.arguments()).get("bucket_url"):
                raise self.error(
                    "credentials",
                    "has a REST catalog and no bucket, and a catalog cannot choose one here",
                    "Name the catalog's storage, as in: filesystem: {bucket_url: s3://warehouse}",
                )
            try:
                self.client("").catalog.list_namespaces()
            except Exception as error:  # From requests, or one of pyiceberg's unrelated classes.
                cause = " ".join(str(error).split())
                raise RunError(f"the catalog of {self.what} cannot be reached: {cause}") from None


def _with_bucket(arguments: dict[str, Any]) -> dict[str, Any]:
    files = arguments.get("filesystem") or {}
    files = {"bucket_url": files} if isinstance(files, str) else files
    # dlt's own tables need a bucket, so a layout that is a URL gives one if nothing else does.
    root = (_layout(arguments) or "").partition("{")[0].rpartition("/")[0]
    implied = {"bucket_url": root} if "://" in root and root[:5] != "file:" else None
    return merge([files, arguments, implied])


def _layout(settings: dict[str, Any]) -> str | None:
    places = (settings.get("capabilities"), settings)
    found = (dig(place, [key]) for key in LAYOUT_KEYS for place in places)
    return next((str(layout) for layout in found if layout), None)


BACKEND = Iceberg
