"""The transformation step: dbt on a destination, or dbt or Python on a cache."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from project.errors import RunError
from project.outcome import Outcome
from project.runtime.backends import Backend, backend
from project.runtime.context import Context
from project.runtime.locks import hold
from project.steps.arrow import run_functions
from project.steps.cache.populate import populate
from project.steps.cache.store import INPUTS, OUTPUTS, Store
from project.steps.dbt.profile import destination_target
from project.steps.dbt.project import DbtProject
from project.steps.digest import dbt_code, file_digest, streamed_digest, table_digest, text_digest

log = logging.getLogger("project")

# A table of a dataset, or of a schema that dbt made.
Table = tuple[str, str]


def transform(context: Context, outcome: Outcome, name: str) -> None:
    Transformation(context, name).run(outcome)


def fingerprint(context: Context, name: str) -> str | None:
    """Equals the last success's if nothing has changed since. None if that cannot be told."""
    return Transformation(context, name).fingerprint()


class Transformation:
    def __init__(self, context: Context, name: str) -> None:
        manifest = context.manifest
        self.context = context
        self.name = name
        self.entry = manifest.entity("transformation", name)
        self.path = manifest.transformation_path(name)
        self.work_dir = manifest.project.data_dir / "transformations" / quote(name, safe="")
        self.cache = Store(context, self.entry.cache) if self.entry.cache else None
        # What the last run made and imported. It is there only while that run's results are.
        self.record = self.work_dir / "last_success.json"

    def backend(self, dataset: str) -> Backend:
        return backend(self.context, self.context.manifest.destination_of(dataset))

    @contextmanager
    def lock(self) -> Iterator[None]:
        database = self.cache or self.backend(self.entry.output)
        own = hold(self.context, self.work_dir / "run.lock", f"transformation '{self.name}'")
        with own, database.lock():
            yield

    def run(self, outcome: Outcome) -> None:
        self.require_code()
        with self.lock():
            self.record.unlink(missing_ok=True)
            code = self._dbt_code()
            build = self._run_on_cache if self.cache else self._run_on_destination
            inputs, record = build(outcome, code)
            self.record.write_text(json.dumps(record), encoding="utf-8")
            outcome.fingerprint = self._combine(inputs, code, record)

    def fingerprint(self) -> str | None:
        with self.lock():
            if not self.record.exists():
                return None
            record = json.loads(self.record.read_text(encoding="utf-8"))
            if not self._all_exist(record["made"]):
                return None
            code = self._dbt_code()
            return self._combine(self._inputs(code), code, record)

    def require_code(self) -> None:
        is_dbt = self.entry.engine == "dbt"
        wanted = self.path / "dbt_project.yml" if is_dbt else self.path
        if not wanted.is_file():
            write = f"Run: project transformation {self.name} generate" if is_dbt else "Write it"
            raise self.context.manifest.error(
                ("transformations", self.name, "path"),
                f"transformation '{self.name}' has no {wanted}",
                f"{write}\nOr point `path` at the code.",
            )

    def dbt_project(self) -> DbtProject:
        if self.cache:
            source, schema, target = INPUTS, OUTPUTS, self.cache.dbt_target()
        else:
            home, inputs = self.backend(self.entry.output), self.entry.inputs
            schema = home.schema_name(self.entry.output)
            source = home.schema_name(inputs[0]) if inputs else schema
            target = destination_target(home, schema)
        variables = {"source_dataset_name": source, "destination_dataset_name": schema}
        profile = self.context.manifest.profile
        return DbtProject(
            self.name, self.path, self.work_dir, profile, target, variables | self.entry.vars
        )

    @contextmanager
    def dbt(self) -> Iterator[DbtProject]:
        """The dbt project, with its database ready and no other writer in it."""
        self.require_code()
        project = self.dbt_project()
        with self.lock():
            if self.cache:
                yield project
                return
            home = self.backend(self.entry.output)
            with home.dbt_session(project.target.output["schema"], self.entry.inputs):
                yield project

    def _run_on_destination(
        self, outcome: Outcome, code: dict[str, object]
    ) -> tuple[dict[Table, str | None], dict[str, Any]]:
        outcome.dataset = self.entry.output
        outcome.location = self.backend(self.entry.output).location
        inputs = self._inputs(code)
        try:
            with self.dbt() as project:
                return inputs, {"made": project.build(outcome)}
        except RunError as error:
            if self.entry.inputs and not inputs:
                error.hint = f"Its inputs have no tables yet. Run: project run +{self.name}"
            raise

    def _run_on_cache(
        self, outcome: Outcome, code: dict[str, object]
    ) -> tuple[dict[Table, str | None], dict[str, Any]]:
        from project.steps.cache.flush import flush  # With it comes all that loading needs.

        assert self.cache
        copied = Outcome("cache", self.cache.name)
        inputs = populate(self.context, copied, self.cache.name)
        rows = sum(counts.loaded for counts in copied.tables.values())
        outcome.notes.append(f"cache {self.cache.name}: {rows} rows copied in")
        modules: list[str] = []
        if self.entry.engine == "arrow":
            made, modules = run_functions(self.context, outcome, self.cache, self.path)
        else:
            made = self.dbt_project().build(outcome)
        self.cache.name_origins(outcome.nodes)
        flushed = flush(self.context, outcome, self.cache.name, made)
        return {**inputs}, {"made": flushed, "modules": modules}

    def _dbt_code(self) -> dict[str, object]:
        data_dir = self.context.manifest.project.data_dir
        return dbt_code(self.path, data_dir) if self.entry.engine == "dbt" else {}

    def _inputs(self, code: dict[str, object]) -> dict[Table, str | None]:
        """A digest of each table that the transformation may read, as it is now."""
        log.info("%s: looking at its inputs", self.name)
        found: dict[Table, str | None] = {}
        for dataset in self.context.manifest.reads(self.name):
            try:
                with self.backend(dataset).reader(dataset) as reader:
                    tables = self.cache.wanted(dataset, reader) if self.cache else reader.tables()
                    for table in filter(lambda table: _matters(table, code), tables):
                        digest = table_digest(reader, table)
                        if self.cache and not digest:
                            digest = streamed_digest(reader, table)
                        found[dataset, table] = digest
            except Exception:  # Counts as changed. If it is wrong for dbt too, dbt says why.
                log.debug("dataset %s cannot be digested", dataset, exc_info=True)
                found[dataset, ""] = None
        return found

    def _all_exist(self, made: list[Table]) -> bool:
        for schema in {schema for schema, _ in made}:
            home = self.backend(schema if self.cache else self.entry.output)
            with home.reader(schema) as reader:
                found = {table.casefold() for table in reader.tables()}
            if any(table.casefold() not in found for at, table in made if at == schema):
                return False
        return True

    def _combine(
        self, inputs: dict[Table, str | None], code: dict[str, object], record: dict[str, Any]
    ) -> str | None:
        # A transformation may write into a dataset that it reads.
        own = {(schema, table) for schema, table in record["made"]}
        inputs = {key: d for key, d in inputs.items() if key not in own and _matters(key[1], code)}
        if None in inputs.values():
            return None
        manifest = self.context.manifest
        outputs = [
            (manifest.datasets[dataset].contract, self.backend(dataset).location)
            for dataset in manifest.writes(self.name)
        ]
        settings = [self.entry, self.cache and self.cache.entry, outputs]
        if self.entry.engine == "dbt":
            settings.append(self.dbt_project().target.output)
        modules = [file_digest(Path(file)) for file in record.get("modules", [])]
        return text_digest([sorted(inputs.items()), code, modules, settings])


def _matters(table: str, code: dict[str, object]) -> bool:
    """Bookkeeping grows with loads that change no row, so it counts only if the code names it."""
    name = table.lower()
    if name.startswith("_dlt_") or name == "_rejected":
        return any(name in str(text).lower() for text in code.values())
    return True
