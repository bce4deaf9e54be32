"""Layout conversion on a GPU."""
