import json
import logging
import random
import string
from urllib.parse import quote, quote_plus

import pytest

from project import masking


@pytest.mark.parametrize("seed", range(20))
def test_a_secret_is_masked_in_every_spelling(seed):
    pick = random.Random(seed)
    secret = "s" + "".join(pick.choices(string.ascii_letters + " /@:%&'\"\\+é", k=14)) + "z"
    masking.remember(f"{secret}\n")
    in_url = quote(secret, safe=""), quote_plus(secret)
    in_libpq = secret.replace("\\", "\\\\").replace("'", "\\'")
    for spelling in (secret, *in_url, in_libpq, json.dumps(secret)[1:-1]):
        assert masking.mask(f"<{spelling}>") == "<***>"


@pytest.mark.parametrize(
    ("key", "value", "shown"),
    [
        ("api_key", "abcd1234", "***"),
        ("password", 123456, "***"),
        ("Authorization", "Bearer abc", "***"),
        ("credentials", "postgres://ann:p@ss@db/shop", "postgres://ann:***@db/shop"),
        ("base_url", "https://x.test/v1?token=abcd&page=2", "https://x.test/v1?token=***&page=2"),
        ("on_failure", "https://hooks.test/T0/B0/xyz", "***"),
        ("credentials", "sqlite:///shop.db", "sqlite:///shop.db"),
        ("primary_key", "id", "id"),
        ("access_token_url", "https://x.test/oauth", "https://x.test/oauth"),
        ("limit", 100, 100),
    ],
)
def test_settings_are_masked_by_the_name_of_their_key(key, value, shown):
    assert masking.masked({"a": [{key: value}]}) == {"a": [{key: shown}]}


def test_a_secrets_file_hides_tokens_under_any_name_and_leaves_places_readable():
    settings = {"params": {"zq": "k9f8e7d6c5"}, "host": "db.internal.test", "start": "2024-01-01"}
    masking.remember_all(settings, confidential=True)
    assert masking.mask("k9f8e7d6c5 db.internal.test 2024-01-01") == (
        "*** db.internal.test 2024-01-01"
    )


def test_any_logger_is_masked_with_its_traceback(caplog):
    masking.remember("hunter2-token")
    try:
        raise ValueError("refused " + "hunter2" + "-token")
    except ValueError:
        logging.getLogger("some.library").exception("calling with %s", "hunter2-token")
    assert "calling with ***" in caplog.text
    assert "refused ***" in caplog.text
    assert "hunter2-token" not in caplog.text
