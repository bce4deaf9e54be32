"""The CPU as a device: host arrays, the native entry and the thread pool."""
