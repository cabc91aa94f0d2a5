"""A table equals its files as they move and change, and as their settings do."""

import pytest
from support.lives import Life

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("databases_stay_open")]


@pytest.fixture
def inbox(tmp_path):
    def make(files, destination="duckdb", **table):
        life = Life(tmp_path, destination, {"type": "files", "path": "data/inbox"}, **table)
        life.put = lambda name, text: life.write(f"data/inbox/{name}", text)
        life.remove = lambda name: (tmp_path / "data/inbox" / name).unlink()
        for name, text in files.items():
            life.put(name, text)
        life.run()
        return life

    return make


def test_a_file_that_moves_is_stored_once_and_a_copy_is_named(inbox):
    life = inbox({"t.csv": "id\n1\n"})
    life.remove("t.csv")
    life.put("archive/t.csv", "id\n1\n2\n")
    life.run()
    assert life.values("_file") == ["archive/t.csv"] * 2
    life.put("t_2.csv", "id\n1\n2\n")
    assert life.run()["notes"] == ["t_2.csv is a copy of archive/t.csv, and is loaded too"]
    life.remove("archive/t.csv")
    life.source["path"] = "data"
    life.put("t_2.csv", "id\n3\n")
    life.put("t_3.csv", "id\n1\n2\n")
    life.run()
    assert life.rows("raw", "select id, _file from t order by 1") == [
        (1, "inbox/t_3.csv"),
        (2, "inbox/t_3.csv"),
        (3, "inbox/t_2.csv"),
    ]
    life.remove("t_2.csv")
    life.write("data/t_2.csv", "id\n4\n")
    assert "If it is the same file" in life.stops()


@pytest.mark.parametrize(
    "destination", ["duckdb", {"type": "sqlalchemy", "credentials": "sqlite:///l.db"}]
)
def test_the_later_file_wins_whichever_changes(inbox, destination):
    first, name = "id,v\n1,old\n2,old\n", "t_2 :x 5%.csv"
    files = {"t_1 :x 5%.csv": first, name: "id,v\n1,new\n2,new\n"}
    life = inbox(files, destination, primary_key="id", glob="*.csv")
    life.put("t_1 :x 5%.csv", first + "3,old\n")
    assert life.run()["tables"]["t"]["read"] == 3
    assert life.values("v") == ["new", "new", "old"]
    life.put(name, "id,v\n1,new\n")
    life.run()
    assert life.values("v") == ["new", "old", "old"]
    life.remove(name)
    life.put("t_1 :x 5%.csv", first)
    assert life.run()["tables"]["t"]["deleted"] == 1
    assert life.values("v") == ["new", "old"]


def test_files_are_read_again_under_new_settings(inbox):
    text = "Größe;n\nŁódź;1\nb;-1\n".encode("cp1250")
    life = inbox({"t1.csv": text, "t2.csv": text + b"c;1\n"}, encoding="cp1251")
    life.table.update(encoding="cp1250", glob="t1.*")
    life.run()
    assert life.values("größe") == ["b", "Łódź"]
    assert list(life.api().dataset("raw").columns()["t"])[:2] == ["größe", "n"]
    life.table["hash"] = ["größe"]
    assert "stored in clear" in life.stops()


def test_a_reject_leaves_with_its_files_correction_or_a_mended_model(inbox):
    life = inbox({"t1.csv": "id,n\n1,1\n2,1\n3,-1\n4,-2\n"})
    life.model(least=0)
    life.run()
    life.put("t1.csv", "id,n\n1,1\n2,1\n5,1\n3,3\n4,-2\n")
    life.run()
    [reject] = life.api().dataset("raw").rejected()
    assert reject["error"].startswith("t1.csv, line 6")
    life.model(least=-2)
    life.run()
    assert (life.values(), life.rejected()) == ([1, 2, 3, 4, 5], [])


def test_a_file_that_calls_a_hidden_field_by_another_name_stops(inbox):
    life = inbox({"t1.csv": "id,email\n1,a@b\n"}, hash=["email"])
    life.put("t2.csv", "id,email\n2,c@d\n")
    life.put("t3.csv", "id,contact\n3,bo@example.com\n")
    assert "t3.csv: table 't': 'email' has gone" in life.stops()
    assert life.files_holding("bo@example.com") == []


@pytest.mark.parametrize("named", [True, False])
def test_a_refresh_with_no_file_keeps_the_table(inbox, named):
    life = inbox({"t.csv": "id\n1\n"})
    life.remove("t.csv")
    life.source["tables"] = life.source["tables"] if named else {}
    life.stops(None, "--full-refresh")
    assert life.values() == [1]


def test_a_cursor_knows_its_last_row_on_another_line_and_in_a_moved_file(inbox):
    life = inbox({"t.csv": "id\n1\n2\n"}, incremental={"cursor_path": "id"})
    life.put("t.csv", "id\n2\n")
    life.run()
    life.remove("t.csv")
    life.put("archive/t.csv", "id\n2\n3\n")
    life.run()
    assert life.values() == [1, 2, 3]


def test_groups_come_whole_from_all_files_beside_a_cursor(inbox):
    files = {"t1.csv": "id,day\n1,1\n", "t2.csv": "id,day\n2,1\n"}
    life = inbox(files, primary_key="id", merge_key="day", incremental={"cursor_path": "id"})
    life.put("t2.csv", "id,day\n3,1\n")
    life.run()
    assert life.values() == [1, 3]
