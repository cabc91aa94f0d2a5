"""The one stage that every row passes, whatever its source and its destination.

A row's way, in order:

extraction       runs the source inside dlt's extract step
load             reads all of it, checks it as a whole, and only then writes
items            turns what a resource yields into a `batch`
resource_reader  takes one resource's batches; its `cursor` chooses the rows that are new
table_input      passes them through `validation` and `privacy`
table            has `flatten` unpack them and `contract` admit them, and keeps them in the `spool`
cursor_move      moves the cursor past the rows that the table accepted
rejects          gets the rows that fail on the way, and enforces `max_rejected`
local_files      begins a large table's Parquet files while the source is still read
package          writes the tables for dlt, less the rows that `keys` finds superseded
plan             says what else the commit must do

What they consult:

settings         the entries under `tables`, and the `spec` that they come to for each table
target           the schema, the `stored` rows and the `limits` of the destination
comparison       sets the stored rows beside the load's
layout           one table's `hints` and `columns`, which `naming` names
convert          turns values into a column's type; `widening` says which type may follow which
identity         a cursor's digests of rows, which `known_rows` stores when they are many
"""

from project.rows.extraction import Extraction, Policy, extraction_of
from project.rows.resources import incremental_of, replaces
from project.rows.settings import Settings

__all__ = ["Extraction", "Policy", "Settings", "extraction_of", "incremental_of", "replaces"]
