import inspect

from dynops.core.forking import cached_property


def test_a_class_with_a_cached_property_can_be_inspected():
    class Holder:
        @cached_property
        def items(self):
            """Made once."""
            return []

    assert dict(inspect.getmembers(Holder))["items"].__doc__ == "Made once."
    holder = Holder()
    assert holder.items is holder.items
