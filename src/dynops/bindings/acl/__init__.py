"""The C interface: headers, the shared library's source, and the Python that it calls."""
