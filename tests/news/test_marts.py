"""The repository's own project, on its sample."""

import json
from collections import Counter

import pytest
from support.newsapi import utc

pytestmark = pytest.mark.slow


def test_the_sample_becomes_marts(dlt_project):
    sample = dlt_project.manifest.root / "sources" / "newsapi_sample.json"
    articles = json.loads(sample.read_bytes())["articles"]
    real = {a["url"]: a for a in articles if a["title"].strip() not in ("", "[Removed]")}

    load, build = dlt_project.run()

    counts = load.tables["articles"]
    assert (counts.loaded, counts.rejected, counts.superseded) == (300, 4, 6)
    assert {node.status for node in build.nodes} == {"success", "pass"}
    news = dlt_project.dataset("news")
    mart = news.table("mart_newsapi__articles").rows()
    assert {(r["article_date"], r["source_name"]): r["total_articles"] for r in mart} == Counter(
        (utc(a["publishedAt"]).date(), a["source"]["name"]) for a in real.values()
    )
    assert {row["load_ids"] for row in mart} == set(load.load_ids)
    topics = "select distinct topic_category from int_newsapi__articles where title like "
    assert news.query(topics + "'Rain again%said'").fetchall() == [("Other",)]
    assert news.query(topics + "'%AI-written%'").fetchall() == [("AI",)]

    assert [step.status for step in dlt_project.run(if_changed=True)] == ["ok", "unchanged"]
