"""Users' operators: from an author's functions to an `OpDef`."""
