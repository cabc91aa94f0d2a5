"""dlt's trace of a run may hold secrets and raw rows.

Test: `test_no_file_of_dlts_holds_a_secret_or_a_dropped_value`.
"""

from dlt.pipeline.trace import PipelineStepTrace, PipelineTrace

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
