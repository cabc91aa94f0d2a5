"""The one stage that every row passes, whether it comes as a dict or in an Arrow batch."""

from typing import Any

from project.rows.cursor import incremental_of
from project.rows.guard import Guarded, guard

DEFAULTS: dict[str, Any] = {}

__all__ = ["DEFAULTS", "Guarded", "guard", "incremental_of"]
