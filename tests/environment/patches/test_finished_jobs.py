from threading import BoundedSemaphore

from support.backends import Shop


def test_a_load_into_files_waits_for_nothing(tmp_path, monkeypatch):
    was_told = []

    class Impatient(BoundedSemaphore):
        def acquire(self, timeout=None):
            was_told.append(super().acquire(blocking=False))

    monkeypatch.setattr("dlt.load.load.BoundedSemaphore", Impatient)
    shop = Shop(tmp_path, {"type": "filesystem"})
    shop.load(events=[{"id": 1}])
    assert shop.select("select id from events") == [(1,)]
    assert len(was_told) > 1 and all(was_told)
