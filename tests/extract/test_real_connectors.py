"""A published tap and Airbyte's CDK, installed as for a user, against an API on loopback."""

import os
import re
from decimal import Decimal

import pytest
from support.api import Reply
from support.projects import REPOSITORY

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("databases_stay_open"),
    pytest.mark.skipif(
        not (os.environ.get("CI") or os.environ.get("CONNECTORS")),
        reason="installs packages: needs the `connectors` extra and CONNECTORS=1",
    ),
]
PIPELINE = "pipelines: {load: {source: it, destination: duckdb, dataset_name: raw}}"


def day(n):
    return f"2024-01-{n:02}T00:00:00Z"


def test_tap_github_goes_on_from_its_bookmark(make_project, api, monkeypatch):
    # With a token, the tap would check it at GitHub itself.
    for name in [name for name in os.environ if name.startswith("GITHUB_")]:
        monkeypatch.delenv(name)
    issues = {
        n: {"id": n, "title": "old", "body": "", "type": None, "updated_at": day(n)} for n in (1, 2)
    }
    api.routes["orgs/acme/repos"] = [
        {"id": 7, "name": "shop", "owner": {"login": "acme"}, "updated_at": day(1)}
    ]
    api.routes["repos/acme/shop/issues"] = lambda request: [
        issue
        for issue in issues.values()
        if issue["updated_at"][:10] >= request.query.get("since", "")[:10]
    ]
    project = make_project(f"""
        sources:
          it:
            type: singer
            package: meltanolabs-tap-github==1.30.1
            config: {{api_url_base: "{api.url}", organizations: [acme]}}
            streams: [issues]
        {PIPELINE}
    """)
    project.ok("run")
    issues[1] |= {"title": "new", "updated_at": day(3)}
    project.ok("run")

    assert api.requests[-1].query["since"].startswith("2024-01-02")
    assert project.rows("raw", "select id, title, day(updated_at) from issues order by id") == [
        (1, "new", 3),
        (2, "old", 2),
    ]


def test_the_manuals_manifest_loads_and_a_refusal_fails_it(make_project, api):
    page = (REPOSITORY / "docs/connectors.md").read_text(encoding="utf-8")
    (manifest,) = re.findall(r"# sources/ads.yaml\n(.*?)```", page, re.S)
    clicks, key = [{"id": n, "cost": 0.1, "at": day(n)} for n in (1, 2)], "key-of-the-ads-4711"
    api.routes["clicks"] = lambda request: [c for c in clicks if c["at"] >= request.query["since"]]
    project = make_project(
        f"""
        sources:
          it: {{type: airbyte, manifest: sources/ads.yaml, config: {{url: "{api.url}", key: null}}}}
        {PIPELINE}
        """,
        {"sources/ads.yaml": manifest, ".dlt/secrets.toml": f'sources.it.config.key = "{key}"'},
    )
    project.ok("run")
    clicks[0] |= {"cost": 0.2, "at": day(3)}
    project.ok("run")
    assert api.requests[-1].query["since"] == day(2)
    assert api.requests[-1].headers["Authorization"] == f"Bearer {key}"

    api.routes["clicks"] = Reply({"message": f"{key} has expired"}, 403)
    failed = project.cli("run")
    assert failed.exit_code == 1 and "403" in failed.output and key not in failed.output
    rows = project.rows("raw", "select id, cost from clicks order by id")
    assert rows == [(1, Decimal("0.2")), (2, Decimal("0.1"))]


def test_a_package_that_cannot_be_installed_is_tried_again(make_project):
    project = make_project(f"sources: {{it: {{type: singer, package: ./tap.whl}}}}\n{PIPELINE}")
    for _ in range(2):
        failed = project.cli("run")
        assert "cannot be installed" in failed.output and "tap.whl" in failed.output


def test_a_package_of_the_projects_own_runs_in_its_environment(make_project):
    packaging = """
        project = {name = "own", version = "1", scripts = {tap-own = "own:main"}}
        build-system = {requires = ["uv_build"], build-backend = "uv_build"}
    """
    code = """
        import json, sys
        def main():
            print(json.dumps({"type": "RECORD", "stream": "a", "record": {"home": sys.prefix}}))
    """
    project = make_project(
        f"sources: {{it: {{type: singer, package: ./tap, streams: [a]}}}}\n{PIPELINE}",
        {"tap/pyproject.toml": packaging, "tap/src/own/__init__.py": code},
    )
    project.ok("run")
    ((home,),) = project.rows("raw", "select home from a")
    assert home.startswith(str(project.root / "_data"))
