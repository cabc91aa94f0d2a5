"""sources/newsapi.py, as the prod profile uses it, against a loopback NewsAPI."""

import random
import runpy
import shutil
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from support.api import Reply, serve
from support.newsapi import KEY, NOW, NewsApi, article
from support.projects import REPOSITORY, Folder

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("databases_stay_open")]

MANIFEST = (REPOSITORY / "dlt.yml").read_text("utf-8")
DAY, HOUR, MINUTE = timedelta(days=1), timedelta(hours=1), timedelta(minutes=1)


class News(Folder):
    def load(self, *options, **settings):
        env = {f"SOURCES__NEWSAPI__{key.upper()}": value for key, value in settings.items()}
        return self.cli("pipeline", "newsapi", "run", "--profile", "prod", *options, env=env)

    def urls(self):
        return sorted(
            url for (url,) in self.rows("newsapi_raw", "select url from articles", "prod")
        )


@pytest.fixture
def api():
    with NewsApi() as server:
        yield server


@pytest.fixture
def news(tmp_path, api):
    for folder in ("sources", "transformations"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    secrets = f'[sources.newsapi]\napi_key = "{KEY}"\nbase_url = "{api.url}/v2"\n'
    files = {".dlt/prod.secrets.toml": secrets}
    # The source is the same on all destinations, and test_marts.py has the lake.
    return News(tmp_path, MANIFEST.replace("type: ducklake", "type: duckdb"), files)


def urls(articles):
    return sorted(a["url"] for a in articles if a["title"] != "[Removed]")


def answer(articles, total=None):
    return 200, {"status": "ok", "totalResults": total or len(articles), "articles": articles}


def test_every_article_arrives_past_the_cap_and_late_ones_too(news, api):
    api.articles = [article(n, DAY + n * 2 * HOUR) for n in range(345)]
    api.articles.append(article("future", -5 * DAY))
    assert news.load().exit_code == 0
    assert news.urls() == urls(api.articles)
    assert len(api.requests) == 4
    assert KEY not in str(api.requests)

    api.articles += [article("new", HOUR), article("late", 60 * HOUR)]
    api.articles[3]["title"] = "Corrected"
    assert news.load(base_url=api.url + "/").exit_code == 0
    assert news.rows("newsapi_raw", "from articles select url where title = 'Corrected'", "prod")
    assert news.urls() == urls(api.articles)
    assert len(api.requests) == 5


def scattered(rng, span):
    """Articles at fractions of a second, some at the same instant and some withdrawn."""
    ages = [DAY + span * rng.random() for _ in range(250)]
    ages += rng.choices(ages[:3], k=90)
    titles = rng.choices(["A story", "[Removed]"], [9, 1], k=len(ages))
    return [article(n, age, title=titles[n]) for n, age in enumerate(ages)]


def test_a_window_is_read_whole_though_every_second_request_is_refused(api):
    newsapi = runpy.run_path(str(REPOSITORY / "sources" / "newsapi.py"))
    search = newsapi["Search"](f"{api.url}/v2/everything", KEY, "data", None)
    for seed in range(15):
        api.articles = scattered(random.Random(seed), [MINUTE, HOUR, 20 * DAY][seed % 3])
        api.requests, window, read = [], newsapi["new_window"](NOW - 25 * DAY), []
        while window:
            assert len(api.requests) < 16
            api.quota = 1
            with suppress(newsapi["Refusal"]):
                for page in search.read(window):
                    read += page
        assert set(urls(read)) == set(urls(api.articles))


def test_neither_the_key_nor_a_failure_report_follows_a_redirect(news):
    with serve() as home, serve() as other:
        moved = Reply(b"", 307, {"Location": other.url})
        home.routes = {"v2/everything": moved, "hook": moved}
        manifest = (news.root / "dlt.yml").read_text("utf-8")
        news.write("dlt.yml", manifest.replace("name: news", f"on_failure: {home.url}/hook", 1))
        result = news.load(base_url=home.url)
    assert (result.exit_code, result.stderr.count("HTTP 307")) == (1, 2)
    assert [request.path for request in home.requests] == ["v2/everything", "hook"]
    assert other.requests == []


def test_a_spent_quota_leaves_no_gap(news, api):
    api.articles = scattered(random.Random(1), 28 * DAY)
    api.quota = 1
    first = news.load()
    assert first.exit_code == 1
    assert "quota" in first.stderr
    assert len(news.urls()) > 50

    for run in range(6):
        api.quota = 1
        api.articles.append(article(f"meanwhile{run}", 20 * HOUR - run * HOUR))
        if news.load().exit_code == 0:
            break
    else:
        pytest.fail("the load never caught up")
    assert news.urls() == urls(api.articles)


def test_an_outage_keeps_what_came_and_the_rest_is_read_though_the_plan_has_moved_on(news, api):
    api.articles = [article(n, DAY + n * 3 * HOUR) for n in range(150)]
    api.quota, api.past_quota = 1, (502, "Bad gateway")
    result = news.load()
    assert (result.exit_code, "HTTP 502" in result.stderr, len(news.urls())) == (1, True, 100)
    api.quota, api.reach = 10, 28 * DAY
    result = news.load()
    assert result.exit_code == 0
    assert "no longer reaches back" in result.stderr
    assert news.urls() == urls(api.articles)


@pytest.mark.parametrize(("crowd", "cap", "missed"), [(100, 100, 0), (130, 100, 30), (230, 999, 0)])
def test_many_articles_in_one_second(news, api, crowd, cap, missed):
    api.cap = cap
    others = [article("newer", DAY), article("older", 3 * DAY)]
    api.articles = others + [article(n, 2 * DAY) for n in range(crowd)]
    result = news.load()
    assert set(urls(others)) < set(stored := news.urls())
    assert len(stored) == len(api.articles) - missed
    assert result.exit_code == bool(missed)
    assert ("30 articles of" in result.stderr) == bool(missed)


def test_start_bounds_the_search_and_moving_it_reads_again(news, api):
    api.articles = [article(n, n * DAY) for n in (2, 8, 20)]
    too_old = news.load(start="2020-01-01")
    assert too_old.exit_code == 1
    assert "too far in the past" in too_old.stderr
    assert "start" in too_old.stderr
    assert news.load(start="last week").exit_code == 2

    assert news.load(start=f"{NOW - 3 * DAY:%F}").exit_code == 0
    assert news.urls() == urls(api.articles[:1])
    assert news.load(start=f"{NOW - 10 * DAY:%F}", language="no").exit_code == 0
    assert news.urls() == urls(api.articles[:2])
    assert api.requests[-1]["language"] == "no"


def test_a_backfill_reads_its_range_and_leaves_the_cursor(news, api):
    api.articles = [article(n, n * DAY) for n in (1, 10, 20)]
    start = f"{NOW - 5 * DAY:%F}"
    news.load(start=start)
    span = ["--from", f"{NOW - 12 * DAY:%F}", "--to", f"{NOW - 8 * DAY:%F}"]
    result = news.load(*span, start=start)
    assert result.exit_code == 0, result.output
    assert news.urls() == urls(api.articles[:2])
    news.load(start=start)
    assert api.requests[-1]["from"] == f"{NOW - 3 * DAY:%FT%T}"


def test_a_limited_run_hides_nothing_from_the_next(news, api):
    api.articles = [article(n, DAY + n * HOUR) for n in range(120)]
    assert news.load("--limit", "5").exit_code == 0
    assert news.load().exit_code == 0
    assert news.urls() == urls(api.articles)


def test_oddities_of_real_responses(news, api):
    spellings = ["05Z", "05.7601718Z", "05+00:00", "05"]
    kept = [article(n, DAY, publishedAt=f"2021-03-04T10:00:{s}") for n, s in enumerate(spellings)]
    kept += [article("image", DAY, urlToImage="no link", author="")]
    bad = [article("blank", DAY, title=" "), article("gone", DAY, title="[Removed]")]
    bad += [article("undated", DAY, publishedAt=None)]
    # A server that ignores the window, and promises more than it gives.
    api.canned = answer(kept + bad, total=12)
    assert news.load().exit_code == 0
    assert news.urls() == urls(kept)
    assert news.rows(
        "newsapi_raw",
        "select distinct date_trunc('second', published_at), author, url_to_image, source__id"
        " from articles order by 1 limit 1",
        "prod",
    ) == [(datetime(2021, 3, 4, 10, 0, 5, tzinfo=UTC), None, None, None)]
    rejected = news.rows("newsapi_raw", "select distinct record from _rejected", "prod")
    assert len(rejected) == 3


def test_withdrawn_articles_alone_fail_no_run(news, api):
    for number in (1, 2):
        api.articles += [article(f"{number}{n}", DAY, title="[Removed]") for n in range(number)]
        result = news.load()
        assert result.exit_code == 0, result.output
    [(reason,)] = news.rows("newsapi_raw", "select distinct error from _rejected", "prod")
    assert "withdrawn article" in reason


@pytest.mark.shares_database
def test_a_search_with_no_results_builds_empty_marts(news):
    news.write("dlt.yml", MANIFEST)
    news.ok("run", "--profile", "prod")
    assert news.rows("news", "select count(*) from mart_newsapi__articles", "prod") == [(0,)]


def test_errors_fail_the_run_and_say_why(news, api):
    wrong = news.load(api_key="a-wrong-key-123")
    assert wrong.exit_code == 1
    assert "apiKeyInvalid" in wrong.stderr
    assert "a-wrong-key-123" not in wrong.output

    for canned, words in [
        ((200, "<html>Sign in</html>"), "did not answer with articles"),
        (answer([article(1, DAY)], total=5000), "same page came twice"),
    ]:
        api.canned = canned
        result = news.load()
        assert (result.exit_code, words in result.stderr) == (1, True)
    assert len(api.requests) < 10
    assert not news.files_holding(KEY)


def test_a_missing_key_never_falls_back_on_the_sample(news):
    news.write(".dlt/prod.secrets.toml", "")
    result = news.load()
    assert result.exit_code == 2
    assert "SOURCES__NEWSAPI__API_KEY" in result.stderr
