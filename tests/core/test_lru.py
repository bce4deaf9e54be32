from concurrent.futures import ThreadPoolExecutor

from dynops.core.lru import Lru


def test_the_least_recently_used_goes_first():
    cache = Lru(10, len)
    cache.put("a", "1234")
    cache.put("b", "1234")
    cache.get("a")
    cache.put("c", "1234")
    assert [cache.get(key) for key in "abc"] == ["1234", None, "1234"]
    assert cache.used == 8


def test_nothing_above_half_the_budget_is_stored():
    drops = []
    cache = Lru(10, len, lambda: drops.append(1))
    cache.put("half", "12345")
    assert cache.put("more", "123456") == "123456"
    assert (cache.get("half"), cache.get("more"), drops) == ("12345", None, [1])
    cache.resize(9)
    assert (len(cache), drops) == (0, [1, 1])


def test_the_first_value_for_a_key_wins():
    cache = Lru(10, len)
    cache.put("a", "old")
    assert (cache.put("a", "newer"), cache.used) == ("old", 3)


def test_threads_keep_the_account_right():
    cache = Lru(100, len)

    def churn(seed):
        for step in range(3000):
            key = step * seed % 37
            assert (cache.get(key) or cache.put(key, "x" * (key + 1))) == "x" * (key + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, [1, 2, 3, 5]))
    assert cache.used == sum(len(cache.get(key) or "") for key in range(37)) <= 100
