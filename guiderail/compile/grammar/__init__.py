"""Context-free grammars, in GBNF or Lark.

`gbnf` and `lark_syntax` read text into `rules`; `analysis` checks and orders them; `simplify` turns
their regular parts into lexemes; `emit` writes what is left into the program.
"""

from __future__ import annotations

import re

from guiderail.compile.grammar.analysis import check
from guiderail.compile.grammar.emit import emit
from guiderail.compile.grammar.gbnf import read_gbnf
from guiderail.compile.grammar.simplify import simplify
from guiderail.compile.params import GuidedDecodingParams
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import Node, Program

# `::=` with no string, pattern or comment opened before it on its line.
_GBNF_RULE = re.compile(r"""^[^"'/#\n]*::=""", re.MULTILINE)


def lower_grammar(text: str, program: Program, then: Node, options: GuidedDecodingParams) -> Node:
    """A text of the grammar, followed by `then`. `options` are for the schemas that it holds."""
    text = text.removeprefix("\ufeff")
    try:
        if _GBNF_RULE.search(text):
            grammar = read_gbnf(text, program.lexicon)
        else:
            from guiderail.compile.grammar.lark_syntax import read_lark

            grammar = read_lark(text, program.lexicon)
        check(grammar)
        return emit(simplify(grammar, program.lexicon), grammar.start, program, then)
    except RecursionError:
        cause = "its brackets, terminals or templates are nested too deeply"
        raise ConstraintError(cause, where="grammar") from None
