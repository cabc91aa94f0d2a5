"""The one stage that every row passes, whether it comes as a dict or in an Arrow batch.

`guard` runs a `load`. Each resource's `intake` filters pages by the `cursor`, and sends them on a
`route` (`validation`, `privacy`) into a `table`, which `flatten`s them, holds them to its `layout`
and `contract`, and keeps them in the `spool`. At the end, `package` writes the tables for dlt.
"""

from project.rows.cursor import incremental_of
from project.rows.guard import Guarded, guard

__all__ = ["Guarded", "guard", "incremental_of"]
