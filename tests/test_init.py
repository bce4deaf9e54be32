from tests.support import python


def test_import_loads_nothing_heavy_and_every_public_name_resolves():
    python("""
        import sys, dynops
        assert not {"numpy", "llvmlite"} & set(sys.modules)
        assert all(getattr(dynops, name).__doc__ for name in dynops.__all__)
        assert not hasattr(dynops, "nothing")
    """)
