"""Reading a manifest's source without the cost of a load."""

from collections import defaultdict
from tempfile import TemporaryDirectory

import dlt
import pytest

from project.errors import ProjectError
from project.extract import build, outline


def read(folder, name="it"):
    """The rows that the source gives, by resource."""
    project, rows = folder.api(), defaultdict(list)
    with project.active():
        source = build(project.context, name).source
        for resource in source.selected_resources.values():
            rows[resource.name] = kept = []
            resource.add_map(lambda row, meta=None, kept=kept: kept.append(row) or row)
        with TemporaryDirectory() as scratch:
            pipeline = dlt.pipeline("read", scratch)
            try:
                pipeline.extract(source)
            finally:
                pipeline.deactivate()
    return dict(rows)


def failure(folder, name="it"):
    with pytest.raises(ProjectError) as raised:
        read(folder, name)
    return raised.value


def mistakes(folder, name="it"):
    return "\n".join(map(str, outline(folder.api().context, name).mistakes))
