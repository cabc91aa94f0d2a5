"""Reads Parquet, which brings its own types."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from project.files.listing.file import File
from project.files.part import Part, numbered


def parts(file: File) -> list[Part]:
    file.refuse_other_formats(b"PAR1\x15")
    return [Part(file, _read)]


def _read(part: Part) -> Iterator[pa.Table]:
    with part.file.open() as stream:
        parquet = pq.ParquetFile(
            stream,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # Nanoseconds overflow outside 1677 to 2262.
        )
        yield numbered(parquet.schema_arrow.empty_table(), 1)
        row = 1
        for batch in parquet.iter_batches(122_880, use_threads=False):
            yield numbered(pa.table(batch), row)
            row += len(batch)
