import pytest
from support.sheets import fill, read

from project.errors import RunError
from project.files.listing.file import File, code_pages
from project.files.listing.places import Place


def table(words, page):
    return ("id,name\n" + "".join(f"1,{word}\n" for word in words.split(","))).encode(page)


@pytest.mark.parametrize(
    ("words", "page", "other_way"),
    [
        ("Łódź", "cp1250", "£ódŸ"),
        ("Győr", "cp1250", "Gyõr"),
        ("Muğla", "cp1254", "Muðla"),
        ("Rīga", "cp1257", "Rîga"),
        ("Hélène", "cp1252", "Hélčne"),
    ],
)
def test_a_doubtful_code_page_is_asked_for(tmp_path, words, page, other_way):
    with pytest.raises(RunError, match=r"^a\.csv: .*\n.*`encoding`") as raised:
        read(tmp_path, table(words, page))
    assert f"'{words}' in {page}" in raised.value.message
    assert f"'{other_way}'" in raised.value.message
    told = read(tmp_path, table(words, page), encoding=page)
    assert (told["values"], told["notes"]) == ([(1, words)], [])


@pytest.mark.parametrize(
    ("words", "page"),
    [
        ("Müller", "cp1252"),
        ("£5 each,20°C", "cp1252"),
        ("Düsseldorf,Straße,Größe", "cp1252"),
        ("Kraków", "cp1250"),
        ("ירושלים,חיפה", "cp1255"),
        ("القاهرة", "cp1256"),
    ],
)
def test_a_clear_one_is_named(tmp_path, words, page):
    found = read(tmp_path, table(words, page))
    assert [name for _, name in found["values"]] == words.split(",")
    assert found["notes"][0].startswith("a.csv: read as cp125")


def test_a_telling_letter_far_down_counts(tmp_path):
    with pytest.raises(RunError, match="'Muðla' in cp1252"):
        read(tmp_path, table("Öztürk," * 150_000 + "Muğla", "cp1254"))


def last_name(folder, record, name, content, memory=None):
    """Read one more file as a load would."""
    place = Place(fill(folder, {name: content}), None)
    entries = place.entries(1)
    [entry] = [entry for entry in entries if entry.name == name]
    file = File(place, entry, {}, code_pages(record, place, entries, memory))
    with file.text() as text:
        record.setdefault("files", {})[name] = [entry.stamp, file.digest]
        return text.read().rpartition(",")[2].strip()


def test_the_code_page_of_earlier_loads_holds(tmp_path):
    record = {}
    last_name(tmp_path, record, "a.csv", table("Kraków", "cp1250"))
    with pytest.raises(RunError, match="not clear"):
        last_name(tmp_path, record, "b.csv", table("Hélène", "cp1252"))
    last_name(tmp_path, record, "c.csv", table("Düsseldorf,Straße,Größe", "cp1252"))
    assert last_name(tmp_path, record, "b.csv", table("Hélène", "cp1252")) == "Hélène"
    assert last_name(tmp_path, record, "d.csv", table("Москва", "cp1251")) == "Москва"


@pytest.mark.parametrize("name", ["a.csv", "b.csv"])
def test_a_record_without_a_code_page_learns_it_from_its_files(tmp_path, name):
    def older_record(words):
        content = table(words, "cp1252")
        fill(tmp_path, {"a.csv": content})
        return {"files": {"a.csv": [f"{len(content)} 1.5", "digest"]}}

    grown = table("Anne,Hélène", "cp1252")
    with pytest.raises(RunError, match="not clear"):
        last_name(tmp_path, older_record("Anne"), name, grown)
    grown = table("Noël,Hélène", "cp1252")
    assert last_name(tmp_path, older_record("Noël"), name, grown) == "Hélène"


def test_a_replaced_table_keeps_its_code_page_without_a_record(tmp_path):
    memory = {"headers": {}}
    for word in "Tromsø", "Château":
        assert last_name(tmp_path, {}, "a.csv", table(word, "cp1252"), memory) == word
    memory = {"headers": {}}
    last_name(tmp_path, {}, "a.csv", b"id,name\n1,Ann\n", memory)
    with pytest.raises(RunError, match="not clear"):
        last_name(
            tmp_path, {}, "a.csv", table("Łódź", "cp1250") + table("Poznań", "cp1250"), memory
        )


def test_accents_taken_for_another_script_are_asked_about(tmp_path):
    rows = "0,Öl,12.5\n1,Straße,12.5\n2,Peña,12.5\n"
    with pytest.raises(RunError, match=r"\(not Latin\) or 'Öl' in cp1252"):
        read(tmp_path, f"id,name,amount\n{rows}3,Ángel,12.5\n".encode("cp1252"))
