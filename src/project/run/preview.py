"""`preview` builds out of sight and shows what would change. `publish` makes that build visible."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

from pydantic import TypeAdapter

from project.backends.draft import PREVIEW
from project.environment.context import Context
from project.errors import RunError, UsageError
from project.manifest.resolved import Step
from project.outcome import Outcome
from project.run import waiting
from project.run.runner import in_turn, last_build, measured
from project.run.waiting import Preview
from project.transform import steps as transforms
from project.transform.comparison import differences
from project.transform.dbt.build import Build, Options
from project.transform.dbt.memory import has_moved
from project.transform.digest import text_digest
from project.transform.transformation import Transformation

AGAIN = "Run `project preview` again."


@dataclass
class Kept:
    """What `publish` needs, by transformation."""

    token: str = field(default_factory=lambda: uuid4().hex)
    builds: dict[str, Build] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)


def preview(context: Context, planned: Sequence[Step]) -> Preview:
    """It takes the place of the last preview, and is not part of the history."""
    manifest, kept, shown = context.manifest, Kept(), Preview()
    steps = [Transformation(context, name) for kind, name in planned if kind == "transformation"]
    able = {step.name: step for step in steps if not step.cache and step.draft(PREVIEW).is_hidden}
    if not able:
        raise UsageError(
            "there is nothing that can be previewed",
            "It takes dbt with no cache and no `in_place`, on DuckLake, DuckDB, PostgreSQL, Delta,"
            " Iceberg or files.",
        )

    def work(context: Context, outcome: Outcome, name: str) -> None:
        if not (step := able.get(name)):
            outcome.status, outcome.notes = "skipped", ["it cannot build out of sight"]
            return
        step.require_code()
        draft, code = step.draft(PREVIEW), step.code()
        earlier = [build for other, build in kept.builds.items() if able[other].home is step.home]
        last, options = last_build(context, name), Options(if_changed=True, writes_json=False)
        with closing(draft):
            build = transforms.build_in(
                draft, step, code, outcome, last, options, earlier=earlier, token=kept.token
            )
        if build and build.ids:
            kept.builds[name], kept.code[name] = build, text_digest([code])
            shown.tables += differences(step, draft, build)

    with _locked(list(able.values())):
        waiting.forget(manifest)
        for step in {step.home.name: step for step in able.values()}.values():
            step.draft(PREVIEW).discard()
        chosen: list[Step] = [("transformation", step.name) for step in steps]
        shown.steps = list(in_turn(context, chosen, partial(measured, context, work=work)))
        if shown.is_waiting:
            waiting.save(manifest, shown, TypeAdapter(Kept).dump_json(kept))
    return shown


def publish(context: Context) -> list[Outcome]:
    manifest = context.manifest
    shown, document = waiting.load(manifest), waiting.kept(manifest)
    if not shown or not document:
        raise UsageError(
            f"no preview is waiting in profile '{manifest.profile}'", "Run: project preview"
        )
    kept = TypeAdapter(Kept).validate_json(document)
    if gone := kept.builds.keys() - manifest.transformations.keys():
        raise _moved(f"dlt.yml has no transformation '{min(gone)}' any more")
    steps = {name: Transformation(context, name) for name in kept.builds}
    began = datetime.now(UTC)
    outcomes = {o.name: replace(o, started_at=began) for o in shown.steps if o.name in steps}
    with _locked(list(steps.values())):
        codes = {name: step.code() for name, step in steps.items()}
        for name, step in steps.items():
            if step.cache or text_digest([codes[name]]) != kept.code[name]:
                raise _moved(f"the code of transformation '{name}' has changed since the preview")
            if step.draft(PREVIEW).token() != kept.token:
                raise _moved("the preview's build is gone, or another preview has taken its place")
            if moved := has_moved(step.draft(PREVIEW), kept.builds[name]):
                raise _moved(f"the data has changed since the preview, in {', '.join(moved[:5])}")
        for home in dict.fromkeys(step.home for step in steps.values()):
            names = [name for name, step in steps.items() if step.home is home]
            built = [(kept.builds[name], codes[name], outcomes[name]) for name in names]
            with closing(home.draft(PREVIEW)) as draft:
                transforms.publish(draft, built)
            for name in names:
                steps[name].touched.unlink(missing_ok=True)
                home.note_run(steps[name].output, f"transformation {name}", began)
        waiting.forget(manifest)
    for outcome in outcomes.values():
        outcome.seconds = (datetime.now(UTC) - began).total_seconds()
    return list(outcomes.values())


def _moved(what: str) -> RunError:
    return RunError(f"nothing was published: {what}", AGAIN)


@contextmanager
def _locked(steps: list[Transformation]) -> Iterator[None]:
    """In the order in which any run takes them, so that no two wait for each other."""
    with ExitStack() as locks:
        for step in sorted(steps, key=lambda step: step.name):
            locks.enter_context(step.own_lock())
        for step in sorted(steps, key=lambda step: step.home.name):
            locks.enter_context(step.home.lock())
        yield
