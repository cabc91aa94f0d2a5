"""A checkpoint is a load that ends before its source does. This finds where one may end."""

from collections.abc import Iterator

from dlt.common.exceptions import TerminalException

from project.load.decide import Decisions
from project.load.decide.checkpoints import families, takes_a_part
from project.load.request import Request
from project.load.settle import Plan
from project.rows.reading.bookmarks import Bookmark, CursorBookmark
from project.rows.reading.checkpoints import Checkpoints
from project.rows.reading.reading import Reading, Session
from project.rows.spec.resources import incremental_of
from project.rows.spec.table import SourceSpec, TableSpec


class NoCheckpoint(Exception, TerminalException):
    """The rows so far cannot be committed by themselves, so the source is to be read whole."""


def checkpoints_for(
    reading: Reading, session: Session, source: SourceSpec, request: Request, decisions: Decisions
) -> Checkpoints:
    state, takes_rows_back = reading.target.state, reading.target.stored.takes_rows_back
    resources = {each.name: each for each in reading.settings.source.resources.extracted}

    def fits(spec: TableSpec) -> bool:
        if not source.resources[spec.resource].is_selected:
            return True
        if session.keeps_bookmarks:  # A stream that is read whole has no part in the state.
            return not spec.appends or takes_rows_back(spec.table)
        is_dependent = bool(source.feeds.above(spec.resource))
        return takes_a_part(spec, is_dependent, session.tells_parents_apart, takes_rows_back)

    def bookmarks() -> Iterator[Bookmark]:
        for names in families(source, request, decisions) if session.takes_checkpoints else ():
            parent = resources[names[0]]
            if not all(fits(spec) for name in names for spec in decisions.orders.specs[name]):
                continue
            if session.keeps_bookmarks:
                yield Bookmark(names, state)
            elif (cursor := incremental_of(parent)) and parent.limit is None:
                is_sorted = cursor.row_order == "asc"
                is_plain = cursor.last_value_func is max and cursor.end_value is None
                is_plain &= cursor.on_cursor_value_missing != "include"
                if is_plain and (is_sorted or source.resources[parent.name].origin.has_steps):
                    path, initial = cursor.cursor_path, cursor.initial_value
                    yield CursorBookmark(names, state, path, initial, is_sorted)

    def may_end(bookmark: Bookmark, is_by_choice: bool) -> bool:
        """Rows may have named tables that nobody knew of."""
        inputs = [each for each in reading.inputs if each.spec.resource in bookmark.names]
        is_wasted = any(each.spec.writing.loses and each.table.counts.read for each in inputs)
        all_fit = session.takes_checkpoints and all(fits(each.spec) for each in inputs)
        return all_fit and not (is_by_choice and is_wasted)

    return Checkpoints(state, list(bookmarks()), request.checkpoint or 0, may_end)


def moved(saved: list[Bookmark], decisions: Decisions, plan: Plan) -> list[str]:
    """The bookmarks that the plan stores, in words. None if it is not to be committed."""
    return [
        each.describe()
        for each in ([] if plan.stops else saved)
        if any(plan.state.of_resource(n) != decisions.start.of_resource(n) for n in each.names)
    ]
