import pytest

from project.errors import UsageError
from project.manifest.editing import with_entry


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "sources:\n  b:\n    type: x\n"),
        ("# mine", "# mine\n\nsources:\n  b:\n    type: x\n"),
        ("sources:  # none\n", "sources:  # none\n  b:\n    type: x\n"),
        ("sources: {}  # none\nz: 1\n", "sources:  # none\n  b:\n    type: x\nz: 1\n"),
        ("sources: null", "sources:\n  b:\n    type: x\n"),
        ("sources: {a: {zip: 00501}}\n", "sources: {a: {zip: 00501}, b: {type: x}}\n"),
        ("z:\n    y: 1\n...\n", "z:\n    y: 1\n\nsources:\n    b:\n        type: x\n...\n"),
        (
            "sources:\r\n    a: &a\r\n        k: 'no'  # why\r\n\r\n# next\r\nz: *a\r\n",
            "sources:\r\n    a: &a\r\n        k: 'no'  # why\r\n"
            "    b:\r\n        type: x\r\n\r\n# next\r\nz: *a\r\n",
        ),
        (
            "x-s: &s\n    a:\nsources:\n  <<: *s\n",
            "x-s: &s\n    a:\nsources:\n  <<: *s\n  b:\n    type: x\n",
        ),
    ],
)
def test_only_the_new_lines_differ(before, after):
    assert with_entry(before, "sources", "b", {"type": "x"}) == after


@pytest.mark.parametrize(
    "text", ["{z: 1}", "x: &s {a: }\nsources: *s\n", "sources: &s\n  a:\nx: *s\n"]
)
def test_an_edit_that_would_change_something_else_is_refused(text):
    with pytest.raises(UsageError, match="yourself"):
        with_entry(text, "sources", "b", {"type": "x"})


def test_an_existing_entity_is_not_replaced():
    with pytest.raises(UsageError, match=r"dlt\.yml:2:3: source 'b' already exists"):
        with_entry("sources:\n  b:\n", "sources", "b", {})
