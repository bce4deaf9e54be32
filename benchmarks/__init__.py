"""The measurements behind docs/performance.md. Run them with `make bench`."""
