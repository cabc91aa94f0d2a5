"""dlt compares a lagged time with `initial_value`, which dlt.yml gives as text, and fails.

Test: `test_a_lag_on_times_goes_back_no_further_than_an_initial_value`.
"""

from datetime import date
from typing import Any

from dlt.common.time import ensure_pendulum_datetime
from dlt.extract.incremental import lag as dlts

_DLTS_APPLY = dlts.apply_lag


def lag_times_from_text() -> None:
    vars(dlts)["apply_lag"] = apply_lag


def apply_lag(lag: float, initial: Any, last: Any, highest: Any, kind: Any = None) -> Any:
    if not (isinstance(initial, str) and isinstance(last, date)):
        return _DLTS_APPLY(lag, initial, last, highest, kind)
    lagged = _DLTS_APPLY(lag, None, last, highest, kind)
    return highest((lagged, initial), key=ensure_pendulum_datetime)
