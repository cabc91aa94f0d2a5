"""Tables from CSV, Excel, JSON and Parquet files: an ordinary dlt source."""

from project.files.preview import describe
from project.files.source import files

__all__ = ["describe", "files"]
