"""Turns a tree without assertions into a term, node for node."""

from __future__ import annotations

from guiderail.compile.regex.encodings import Encoding
from guiderail.compile.regex.syntax import Chars, Choice, Node, Repeat, Sequence
from guiderail.fsm.lexicon import Term


def plain_term(node: Node, encoding: Encoding) -> Term:
    if isinstance(node, Chars):
        return encoding.char(node.members)
    lexicon = encoding.lexicon
    if isinstance(node, Repeat):
        return lexicon.repeat(plain_term(node.item, encoding), node.least, node.most)
    assert isinstance(node, Sequence | Choice)
    terms = []
    for item in node.items:
        terms.append(encoding.char(item.members) if type(item) is Chars else plain_term(item, encoding))
    return lexicon.concat(*terms) if isinstance(node, Sequence) else lexicon.union(*terms)
