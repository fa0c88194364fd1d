"""The path under which machines pickled by 0.1.0 look for their loader."""

from guiderail.compile.machine import compile_again

__all__ = ["compile_again"]
