"""Grammars whose text a lexer cuts into terminals: those with `%ignore`, lazy terminals or lookarounds.

Where a terminal ends then depends on what follows it. `12` is not two numbers, and `// a }` is all comment.
All that one terminal asks of the next is a `Boundary`, of which there are few. So the rules are written out
once for each boundary that makes a difference, and the result is again a plain context-free program. It has
no dead ends, and its planned endings are right, like those of any other.

    budget      the work that all this may take
    graph       the rules as points and steps, with their FIRST and FOLLOW sets
    contexts    the terminals that a lexer looks for after each one
    endings     a terminal's texts, divided by what may not follow them
    lexer       the texts that a terminal may take at a boundary, and the boundaries that they leave
    analysis    the boundaries that each symbol can leave, and the difference that each makes
    emit        the product of the graph and the boundaries
"""

from guiderail.compile.grammar.lexing.emit import emit_lexed

__all__ = ["emit_lexed"]
