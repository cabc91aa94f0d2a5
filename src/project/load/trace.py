"""What dlt writes about a run, with secrets and raw rows cut out."""

from datetime import datetime
from typing import TypedDict

import dlt
from dlt.pipeline.trace import PipelineStepTrace, PipelineTrace

from project.environment.patches.pipelines import see_traces_first
from project.environment.patches.working_folder import (
    WorkingFolder,
)
from project.masking import mask, mask_all


class TraceMask:
    """One of dlt's tracking modules: it sees each trace before the others and before the disk."""

    def on_end_trace_step(self, trace: PipelineTrace, step: PipelineStepTrace, *_: object) -> None:
        for failure in step.exception_traces or ():
            # An exception's attributes may hold a whole row, from before `hash` and `drop`.
            failure.pop("exception_attrs", None)
        trace.steps[-1] = mask_all(step)
        trace.resolved_config_values[:] = [
            setting._replace(value=mask(str(setting.value)), default_value=None)
            for setting in trace.resolved_config_values
        ]

    def on_start_trace(self, *_: object) -> None:
        pass

    on_start_trace_step = on_end_trace = on_start_trace


see_traces_first(TraceMask())


def mask_job_messages(pipeline: dlt.Pipeline) -> None:
    """dlt keeps a failed job's traceback beside the job."""
    folder = WorkingFolder(pipeline.working_dir)
    newest = [folder.loaded / name for name in pipeline.list_completed_load_packages()[-1:]]
    for package in [folder.normalized, *newest]:
        for path in package.rglob("*.exception"):
            path.write_text(mask(path.read_text(encoding="utf-8")), encoding="utf-8")


class TraceStep(TypedDict):
    transaction_id: str
    step: str
    started_at: datetime
    seconds: float
    load_ids: str
    error: str | None


def trace_steps(pipeline: dlt.Pipeline) -> list[TraceStep]:
    """The last run, a row for each of dlt's steps."""
    if not (trace := pipeline.last_trace):
        return []
    return [
        {
            "transaction_id": trace.transaction_id,
            "step": step.step,
            "started_at": step.started_at,
            "seconds": round((step.finished_at - step.started_at).total_seconds(), 3),
            "load_ids": ", ".join(step.step_info.loads_ids if step.step_info else ()),
            "error": _cause(step),
        }
        for step in trace.steps
    ]


def _cause(step: PipelineStepTrace) -> str | None:
    """Without dlt's wrapper, whose advice names dlt's own commands."""
    return step.exception_traces[:2][-1]["message"] if step.exception_traces else None
