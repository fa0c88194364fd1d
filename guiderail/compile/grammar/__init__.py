"""Context-free grammars, in GBNF or Lark.

`gbnf` and `lark/` read text into `rules`, which `analysis` checks. For most grammars, `simplify` then turns
the regular parts into lexemes, and `emit` writes what is left into the program. `lexing/` writes those in
which a lexer decides where terminals end.
"""

from __future__ import annotations

import re

from guiderail.compile.grammar.analysis import check
from guiderail.compile.grammar.emit import emit
from guiderail.compile.grammar.gbnf import read_gbnf
from guiderail.compile.grammar.lexing import emit_lexed
from guiderail.compile.grammar.rules import Grammar
from guiderail.compile.grammar.simplify import simplify
from guiderail.compile.params import GuidedDecodingParams
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import Node, Program

# `::=` with no string, pattern or comment opened before it on its line, other than in a rule's attributes.
_GBNF_RULE = re.compile(r"""^(?:[^"'/#\n]*|[ \t]*[\w.-]+\[[^]\n]*\]\s*)::=""", re.MULTILINE)


def lower_grammar(text: str, program: Program, then: Node, options: GuidedDecodingParams) -> Node:
    """A text of the grammar, followed by `then`. `options` are for the schemas that it holds."""
    text = text.removeprefix("\ufeff")
    try:
        if _GBNF_RULE.search(text):
            grammar = read_gbnf(text, program.lexicon, ends_output=options.grammar is not None)
        else:
            from guiderail.compile.grammar.lark import read_lark

            grammar = read_lark(text, program.lexicon, options, _lower)
        return _lower(grammar, program, then)
    except RecursionError:
        cause = "its brackets, terminals or templates are nested too deeply"
        raise ConstraintError(cause, where="grammar") from None


def _lower(grammar: Grammar, program: Program, then: Node) -> Node:
    check(grammar)
    if grammar.lexing is not None:
        return emit_lexed(grammar, grammar.lexing, program, then)
    return emit(simplify(grammar, program.lexicon), grammar.start, program, then)
