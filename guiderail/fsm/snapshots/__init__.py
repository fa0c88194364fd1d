"""A program in a form that any lexicon of its vocabulary can take in, with the reaches that it will need.

snapshot.py     the arrays
exploring.py    finding the reaches that a text is likely to need
writing.py      from a program and its lexicon to the arrays, with reaches.py for the reaches
restoring.py    from the arrays to an automaton, with terms.py and nodes.py to check them
"""
