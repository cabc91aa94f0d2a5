import shutil
from pathlib import Path

import dlt
import pytest

from project.backends.commit.inserted import is_inserted


@pytest.mark.slow
def test_json_lines_are_inserted_once_this_load_has_their_ids(tmp_path):
    database = dlt.destinations.duckdb(str(tmp_path / "db.duckdb"))
    pipeline = dlt.pipeline("p", tmp_path, destination=database, dataset_name="raw")
    rows = [{"_dlt_id": "a"}, {"_dlt_id": "b"}]
    for _ in range(2):  # The second load brings the ids that the first has stored.
        pipeline.extract(rows, table_name="items", loader_file_format="jsonl")
        [package] = pipeline.normalize().load_packages
        [job] = (job for job in package.jobs["new_jobs"] if job.job_file_info.table_name == "items")
        file = Path(shutil.copy(job.file_path, tmp_path))
        assert not is_inserted(pipeline.destination_client(), package.load_id, file)
        pipeline.load()
        assert is_inserted(pipeline.destination_client(), package.load_id, file)
