"""A machine's program as a diagram in Graphviz's DOT.

The program is drawn rather than the states, of which even a small schema has thousands.
"""

from guiderail.cli.drawing.dot import draw

__all__ = ["draw"]
