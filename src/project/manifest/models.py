"""What dlt.yml may say. The descriptions become the editor's tooltips, through the JSON Schema."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from project.errors import suggest

Mode = Literal["evolve", "freeze", "discard_row", "discard_value"]
Disposition = Literal["append", "replace", "merge", "skip"]
FileFormat = Literal["jsonl", "typed-jsonl", "insert_values", "parquet", "csv", "model"]
Step = Literal["sync", "extract", "normalize", "load"]

CONTRACT_PARTS = ("tables", "columns", "data_type")
MODE_ALIASES = {"discard_rows": "discard_row", "discard_columns": "discard_value"}
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
DURATION = re.compile(r"(\d{1,7}(?:\.\d+)?) *(s|m|h|d|w|(?:sec|second|min|minute|hour|day|week)s?)")
STRICT = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)


def _choice(value: Any, known: tuple[str, ...]) -> Any:
    if value not in known:
        raise ValueError(f"'{value}' is not allowed here", suggest(value, known))
    return value


def _contract(value: Any) -> Any:
    if isinstance(value, dict):
        return {_choice(part, CONTRACT_PARTS): _mode(mode) for part, mode in value.items()}
    return _mode(value)


def _mode(value: Any) -> str:
    return _choice(MODE_ALIASES.get(str(value), value), get_args(Mode))


def _disposition(value: Any) -> Any:
    _choice(value.get("disposition") if isinstance(value, dict) else value, get_args(Disposition))
    return value


def _duration(value: Any) -> timedelta:
    if found := DURATION.fullmatch(str(value).lower()):
        return timedelta(seconds=float(found[1]) * SECONDS[found[2][0]])
    raise ValueError(f"'{value}' is not a length of time", "Write it like 90s, 30m, 24h or 7d.")


def _seconds(value: Any) -> Any:
    return _duration(value).total_seconds() if str(value)[-1:].isalpha() else value


def _reject_limit(value: Any) -> int | str:
    text = str(value).replace(" ", "")
    if text.isdecimal():
        return int(text)
    if re.fullmatch(r"\d+(\.\d+)?%", text) and float(text[:-1]) <= 100:
        return text
    raise ValueError(f"'{value}' is neither a count nor a share", "Write it like 25 or 10%.")


def _listed(item: Any) -> Any:
    """A list, where one item alone will do."""
    return BeforeValidator(
        lambda value: value if isinstance(value, list) else [value],
        json_schema_input_type=list[item] | item,
    )


def _table_map(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    if isinstance(names, list):
        return {str(name): name for name in names}
    if isinstance(names, dict):
        return {name: other or name for name, other in names.items()}
    return value


def _doc(description: str, default: Any = None, **rules: Any) -> Any:
    return Field(default, description=description, **rules)


Names = Annotated[list[str], _listed(str)]
WrittenMode = Literal[Mode, "discard_rows", "discard_columns"]
Contract = Annotated[
    Any,
    BeforeValidator(
        _contract,
        json_schema_input_type=WrittenMode
        | dict[Literal["tables", "columns", "data_type"], WrittenMode],
    ),
]
WriteDisposition = Annotated[
    Any, BeforeValidator(_disposition, json_schema_input_type=Disposition | dict[str, Any])
]
Duration = Annotated[timedelta, BeforeValidator(_duration, json_schema_input_type=str)]
Seconds = Annotated[float, BeforeValidator(_seconds, json_schema_input_type=float | str)]
RejectLimit = Annotated[int | str, BeforeValidator(_reject_limit)]
TableMap = Annotated[
    dict[str, str],
    BeforeValidator(_table_map, json_schema_input_type=dict[str, str | None] | list[str] | str),
]


class Model(BaseModel):
    model_config = STRICT


class Typed(Model):
    """An entity whose other keys are arguments of its type."""

    model_config = ConfigDict(extra="allow")

    type: str

    @property
    def arguments(self) -> dict[str, Any]:
        """None stands for a value that is supplied elsewhere."""
        return dict(self.model_extra or {})


class Settings(Model):
    name: str = _doc("The project's name. Default: the folder's name.")
    project_dir: Path = _doc("Where Python modules are imported from. Default: dlt.yml's folder.")
    data_dir: Path = _doc("Working files. Default: {project_dir}/_data/{current_profile}.")
    local_dir: Path = _doc("Local databases, lakes and buckets. Default: {data_dir}/local.")
    default_profile: str = _doc("The profile to use when none is chosen.", "dev")
    allow_undefined_entities: bool = _doc("Make undeclared entities on the spot.", True)
    lock_timeout: Seconds = _doc("How long to wait for another run: 600, or 10m.", 600, ge=0)
    on_failure: str | None = _doc("A webhook URL to call when a run fails.")


@with_config(STRICT)
class Table(TypedDict, total=False):
    glob: Annotated[str | list[str], Field(description="files: which files hold this table.")]
    sheet: Annotated[Any, Field(description="files: the Excel sheet, or a list of them.")]
    records: Annotated[str, Field(description="files: the path to the list in a JSON document.")]
    delimiter: Annotated[str, Field(description="files: the character between fields.")]
    encoding: Annotated[str, Field(description="files: the text encoding.")]
    header_row: Annotated[int, Field(description="files: the row of the column names.", ge=0)]
    skip_rows: Annotated[list[int], _listed(int), Field(description="files: rows to leave out.")]
    decimal: Annotated[Literal[".", ","], Field(description="files: the decimal mark.")]
    date_format: Annotated[Any, Field(description="files: how dates are written, as %d/%m/%Y.")]
    table_name: Annotated[str, Field(description="The table's name at the destination.")]
    primary_key: Annotated[Names, Field(description="The columns that identify a row.")]
    merge_key: Annotated[Names, Field(description="The columns that identify a batch of rows.")]
    write_disposition: Annotated[WriteDisposition, Field(description="append, replace or merge.")]
    columns: Annotated[Any, Field(description="dlt's column hints, by column name.")]
    incremental: Annotated[Any, Field(description="The cursor: cursor_path, initial_value…")]
    schema_contract: Annotated[Contract, Field(description="How the schema may change.")]
    table_format: Annotated[str, Field(description="delta or iceberg, where supported.")]
    file_format: Annotated[str, Field(description="The format of this table's load files.")]
    references: Annotated[Any, Field(description="dlt's references to other tables.")]
    nested_hints: Annotated[Any, Field(description="dlt's hints for nested tables.")]
    additional_table_hints: Annotated[Any, Field(description="Hints for one destination.")]
    max_table_nesting: Annotated[int, Field(description="How deep to make nested tables.", ge=0)]
    parallelized: Annotated[bool, Field(description="Extract this table in a thread.")]
    validate: Annotated[str, Field(description="A pydantic model, as models.Order.")]
    max_rejected: Annotated[RejectLimit, Field(description="Fail past this count or share (10%).")]
    hash: Annotated[Names, Field(description="Columns to replace by a keyed hash.")]
    drop: Annotated[Names, Field(description="Columns to leave out.")]


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item for key, item in value.items() if item is not None}
    return {} if value is None else value


class Source(Typed):
    type: str = _doc("rest_api, sql_database, filesystem, files, or module.function in sources/.")
    with_args: dict[str, Any] = _doc("dlt's source settings, and hints for every table.", {})
    tables: dict[
        str, Annotated[Table, BeforeValidator(_without_nulls, json_schema_input_type=Table | None)]
    ] = _doc("Behaviour per table.", {})


class Destination(Typed):
    type: str = _doc("A dlt destination, delta, iceberg, or a function in destinations/.")
    dbt: dict[str, Any] | None = _doc("The dbt output for this destination, if none is derived.")


class RetryPolicy(Model):
    type: Literal["none", "fixed", "backoff"] = _doc("How to wait between attempts.", "backoff")
    max_attempts: int = _doc("Attempts in all, the first one included.", 5, ge=1)
    multiplier: float = _doc("backoff: the factor of the doubling wait.", 1, ge=0)
    min: Seconds = _doc("backoff: the shortest wait. fixed: the wait.", 1, ge=0)
    max: Seconds = _doc("backoff: the longest wait.", 60, ge=0)


class RunConfig(Model):
    retry_policy: RetryPolicy = Field(
        default_factory=lambda: RetryPolicy(type="none"), description="When to retry."
    )
    retry_pipeline_steps: Annotated[list[Step], _listed(Step)] = _doc("What to retry.", ["load"])
    run_from_clean_folder: bool = _doc("Start from the destination's state alone.", False)
    store_trace_info: bool | str = _doc("Load each run's trace, or name a pipeline for it.", False)


class Pipeline(Model):
    source: str = _doc("The source to read.")
    destination: str = _doc("Where to load. Default: the dataset's first destination.")
    dataset_name: str = _doc("The dataset to load into. Default: <pipeline>_dataset.")
    staging: str | None = _doc("A filesystem destination that stages the load files.")
    run_config: RunConfig = Field(default_factory=RunConfig, description="Retries and traces.")
    pipeline_name: str | None = _doc("The name that dlt keeps the state under.")
    pipelines_dir: str | None = _doc("dlt's working folder. Default: {data_dir}/pipelines.")
    pipeline_salt: str | None = _doc("dlt's salt for deterministic hashing.")
    import_schema_path: str | None = _doc("A folder to import schemas from.")
    export_schema_path: str | None = _doc("A folder to export schemas to.")
    dev_mode: bool | None = _doc("Load into a new dataset on every run.")
    progress: Literal["log", "tqdm", "enlighten", "alive_progress"] | None = _doc("dlt's display.")
    refresh: Literal["drop_sources", "drop_resources", "drop_data"] | None = _doc(
        "What to drop before every run."
    )
    credentials: Any = _doc("The destination's credentials.")
    table_name: str | None = _doc("The table for all rows.")
    write_disposition: WriteDisposition = _doc("append, replace or merge, for every table.")
    columns: Any = _doc("dlt's column hints, for every table.")
    primary_key: Names = _doc("The columns that identify a row, in every table.")
    schema_: Any = _doc("The dlt schema to load into.", alias="schema")
    loader_file_format: FileFormat | None = _doc("The format of the load files.")
    table_format: Literal["delta", "iceberg", "hive", "native"] | None = _doc("The table format.")
    schema_contract: Contract = _doc("How the schema may change.")

    @property
    def pipeline_arguments(self) -> dict[str, Any]:
        """What was written for `dlt.pipeline`, but for destination, staging and dataset_name."""
        return self._written(
            "pipeline_name pipelines_dir pipeline_salt import_schema_path export_schema_path "
            "dev_mode progress refresh"
        )

    @property
    def run_arguments(self) -> dict[str, Any]:
        """What was written for `pipeline.run`."""
        return self._written(
            "table_name write_disposition columns primary_key schema_ "
            "loader_file_format table_format schema_contract"
        )

    def _written(self, fields: str) -> dict[str, Any]:
        return self.model_dump(include=set(fields.split()), by_alias=True, exclude_none=True)


class Dataset(Model):
    destination: Names = _doc("The only places where this dataset may live.", [])
    contract: Contract = _doc("How the schema may change. Binds every writer.")
    freshness: Duration = _doc("How old the last load may be, as 24h.")


class Binding(Model):
    dataset: str = Field(description="The dataset to copy from or to.")
    tables: TableMap = _doc("From which name to which. Default: every table, as named.", {})


class Cache(Model):
    type: Literal["duckdb"] = _doc("The cache's engine.", "duckdb")
    inputs: Annotated[list[Binding], _listed(Binding)] = _doc("What to copy in.", [])
    outputs: Annotated[list[Binding], _listed(Binding)] = _doc("What to copy out.", [])


class Transformation(Model):
    engine: Literal["dbt", "arrow"] = _doc("dbt models, or Python on Arrow tables.", "dbt")
    path: str | None = _doc("Its code. Default: transformations/<name>, else dbt_<name> there.")
    cache: str | None = _doc("The cache to run on, in place of inputs and output.")
    inputs: Names = _doc("The datasets that it reads.", [])
    output: str | None = _doc("The dataset that it writes. Default: its own name.")
    vars: dict[str, Any] = _doc("dbt variables.", {})


ENTITIES: dict[str, type[Model]] = {
    "sources": Source,
    "destinations": Destination,
    "pipelines": Pipeline,
    "datasets": Dataset,
    "caches": Cache,
    "transformations": Transformation,
}
