"""A machine built out in full, as tables that a GPU can step without the host."""
