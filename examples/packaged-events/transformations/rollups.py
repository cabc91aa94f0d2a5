"""Each function makes the table of its name, from the tables that its parameters name."""

import pyarrow as pa
import pyarrow.compute as pc


def daily_visits(events: pa.Table) -> pa.Table:
    """One row per day, in UTC."""
    dated = events.append_column("day", pc.cast(events["at"], pa.date32()))
    counts = dated.group_by("day").aggregate([("event_id", "count"), ("visitor", "count_distinct")])
    return counts.rename_columns({"event_id_count": "events", "visitor_count_distinct": "visitors"})
