from dynops.core.workspace import Layout, Region

REGIONS = Region("a", 1), Region("b", 65, True), Region("c", 64), Region("d", 1, True)


def test_shared_regions_and_scratches_are_laid_out_apart():
    layout = Layout([*REGIONS])
    assert [layout.offset(name) for name in "abcd"] == [0, 0, 64, 128]
    assert layout.size(threads=3) == 128 + 3 * 192 + 63


def test_a_red_zone_follows_each_region():
    layout = Layout([*REGIONS], red_zone=64)
    assert [layout.offset(name) for name in "abcd"] == [0, 0, 128, 192]


def test_a_region_is_added_once():
    layout = Layout(alignment=256)
    assert layout.size() == 0
    assert [layout.add(Region(name, 10)) for name in "aba"] == [0, 256, 0]
    assert layout.size() == 512 + 255
