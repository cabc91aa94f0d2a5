"""dlt compares a lagged time with `initial_value`, which dlt.yml gives as text, and fails. On a
Unix time in milliseconds, it takes a lag of 3600 for 3.6 seconds.

Tests: `test_a_lag_on_times_goes_back_no_further_than_an_initial_value`,
`test_lag_counts_seconds_on_unix_times_of_any_unit`.
"""

import math
from datetime import date
from decimal import Decimal
from typing import Any

from dlt.common.time import ensure_pendulum_datetime
from dlt.extract.incremental import lag as dlts

from project.unix_time import as_number, unit_of

_DLTS_APPLY = dlts.apply_lag


def apply_lag(lag: float, initial: Any, last: Any, highest: Any, kind: Any = None) -> Any:
    if unit := unit_of(last):
        back = math.ceil(lag * unit) * (1 if highest is max else -1)
        lagged = type(last)(Decimal(str(last)) - back)
        return lagged if as_number(initial) is None else highest((lagged, initial), key=as_number)
    if not (isinstance(initial, str) and isinstance(last, date)):
        return _DLTS_APPLY(lag, initial, last, highest, kind)
    lagged = _DLTS_APPLY(lag, None, last, highest, kind)
    return highest((lagged, initial), key=ensure_pendulum_datetime)
