"""What dlt writes about a run, with secrets and raw rows cut out."""

from datetime import datetime
from typing import TypedDict

import dlt
from dlt.pipeline.trace import PipelineStepTrace

from project.environment.patches.working_folder import (
    WorkingFolder,
)
from project.masking import mask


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
