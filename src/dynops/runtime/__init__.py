"""What runs a call: plans, the thread pool, and the adapters for users' arrays."""
