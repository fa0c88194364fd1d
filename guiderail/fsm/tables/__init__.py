"""A machine built out in full, as tables that a GPU can step without the host.

tables.py defines the result. build.py runs the stages, which fill a `workspace.Workspace`: control.py finds
the states and edges, with counting.py for the counter, and verdicts.py adds each state's mask.
"""
