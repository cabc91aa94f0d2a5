from dlt.extract.concurrency import FuturesPool
from support.loads import Shop, batch


def test_a_load_does_not_sleep(tmp_path, monkeypatch):
    monkeypatch.delattr(FuturesPool, "sleep")
    shop = Shop(tmp_path, kinds="merge")
    shop.load(batch(1))
    assert shop.ids("merges") == [1]
