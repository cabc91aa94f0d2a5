"""Names the tables of models that are gone, and drops them when asked."""

import shlex
from collections.abc import Mapping, Sequence

from project.backends.removal import Removal
from project.errors import UsageError, suggest
from project.outcome import Memory, Need
from project.transform.dbt.build import Options, parse
from project.transform.dbt.obsolete import find, listed
from project.transform.transformation import Transformation


def notes(needs: Mapping[str, list[Need]], step: Transformation) -> list[str]:
    if not (names := [str(relation) for relation in listed(needs)]):
        return []
    profile = ["--profile", step.context.manifest.profile]
    command = shlex.join(["project", "transformation", step.name, "drop", *names, *profile])
    it = "them" if names[1:] else "it"
    return [f"no model makes {', '.join(names)} any more. To drop {it}: {command}"]


def drop(step: Transformation, last: Memory, names: Sequence[str]) -> None:
    step.require_code()
    with step.lock():
        draft, project = step.draft(), step.dbt_project()
        build = parse(project, step.code(), last, Options())
        with draft.published() as readers:
            find(build, draft, readers)
        known = {str(relation): relation for relation in listed(build.needs)}
        for name in (name for name in names if name not in known):
            raise UsageError(
                f"'{name}' is not left over from a model of transformation '{step.name}'",
                suggest(name, known) if known else "It has no such table.",
            )
        for name in sorted(set(names), key=list(known).index, reverse=True):  # Readers first.
            if remover := step.home.remover(known[name].schema):
                with step.home.reader(remover.schema) as reader:
                    views = remover.views(reader)
                remover.apply(Removal([known[name].name], views, models=[known[name]]))
