"""The names of a Lark grammar, and its imports.

Lark's own loader is not used: it opens any file that a grammar names, forgets line numbers, and multiplies
optional parts out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import resources

from lark import Token, Tree

from guiderail.compile.grammar.analysis import undefined
from guiderail.compile.grammar.lark.syntax import Syntax, first_token, parse, place_of
from guiderail.compile.grammar.rules import Place
from guiderail.errors import ConstraintError

_BUNDLED = ("common", "lark", "python", "unicode")
_LONGEST_QUOTED = 60


@dataclass(eq=False)
class Definition:
    name: str  # unique over all files
    place: Place  # in the user's text: for an imported definition, where its file is imported
    is_imported: bool
    scope: dict[str, Definition] = field(repr=False)  # of the file that wrote it
    parameters: list[str] = field(default_factory=list)
    attributes: list[Syntax] = field(default_factory=list)
    priority: int = 0
    # Each with the statement that wrote it; %extend puts one in front, as Lark does.
    written: list[tuple[Syntax, Definition]] = field(default_factory=list)

    def place_of(self, token: Syntax) -> Place:
        return self.place if self.is_imported else place_of(token)

    def find(self, name: Syntax) -> Definition:
        if name not in self.scope:
            raise self.place_of(name).error(_undefined(str(name), self.scope))
        return self.scope[name]

    def bodies(self) -> list[tuple[Syntax, Definition]]:
        if not self.written:
            raise self.place.error(f"{self.name!r} comes from %declare, so it has no text to match")
        return self.written


@contextmanager
def blamed(place: Place, name: str) -> Iterator[None]:
    """Put a place in the grammar on the errors of a pattern or a schema."""
    try:
        yield
    except ConstraintError as error:
        raise place.error(f"in {shortened(name)}: {error}") from None


def shortened(written: str) -> str:
    """A name or a pattern for a message, whose cause a long pattern would bury."""
    return written if len(written) <= _LONGEST_QUOTED else f"{written[:_LONGEST_QUOTED]}..."


def load(statements: list[Syntax], file: str = "", at: Place | None = None) -> dict[str, Definition]:
    """The definitions of one file by name. A bundled `file` is loaded for an import `at` some place."""
    scope: dict[str, Definition] = {}
    files: dict[str, dict[str, Definition]] = {}

    def place(token: Syntax) -> Place:
        return at or place_of(token)

    def add(name: Syntax, definition: Definition) -> None:
        if scope.setdefault(str(name), definition) is not definition:
            raise place(name).error(f"{str(name)!r} is already defined on line {scope[name].place.line}")

    def define(name: Syntax, *parts: Syntax) -> Definition:
        made = Definition(f"{file}.{name}" if file else str(name), place(name), bool(file), scope)
        for part in parts:
            if isinstance(part, Token):
                made.priority = int(part[:9])
            elif part.data == "parameters":
                made.parameters = list(map(str, part.children))
            elif part.data == "attributes":
                made.attributes = part.children
            else:
                made.written = [(part, made)]
        return made

    for statement in statements:
        if statement.data == "import":
            source, names = _imported_names(statement, place(first_token(statement)))
            if source not in files:
                files[source] = load(_parse_bundled(source), source, place(names[0][0]))
            for name, alias in names:
                if name not in files[source]:
                    raise place(name).error(f"in {source}, {undefined(str(name), files[source])}")
                add(alias, files[source][name])

    for statement in statements:
        if statement.data == "declare":
            for name in statement.children:
                add(name, define(name))
        elif statement.data in ("rule", "term"):
            add(statement.children[0], define(*statement.children))
        elif statement.data in ("override", "extend"):
            name, change = statement.children[0].children[0], define(*statement.children[0].children)
            changed = change.find(name)
            if statement.data == "override":
                vars(changed).update(vars(change), name=changed.name)
            elif change.parameters != changed.parameters or change.attributes:
                raise change.place.error(f"%extend must keep the parameters of {str(name)!r}")
            else:
                changed.written = change.written + changed.written
    return scope


def check_names(statement: Syntax, file: Definition) -> None:
    """Refuse an undefined name even in a rule that nothing uses, as Lark does."""
    pending, parameters = [statement], []
    while pending:
        tree = pending.pop()
        if tree.data == "parameters":
            parameters = tree.children
        elif tree.data in ("terminal", "nonterminal") and tree.children[0] not in parameters:
            file.find(tree.children[0])
        elif tree.data != "nested":
            pending += (child for child in reversed(tree.children) if isinstance(child, Tree))


def _undefined(name: str, scope: dict[str, Definition]) -> str:
    if any(it.data == "term" and it.children[0] == name for it in _parse_bundled("common")):
        return f"{name!r} is not defined; for Lark's own, add `%import common.{name}`"
    if re.fullmatch(r"(?:\w-\w)+", name):
        return f"{name!r} is not defined; a class stands between slashes, as in /[{name}]/"
    return undefined(name, scope)


@cache
def _parse_bundled(name: str) -> list[Syntax]:
    return parse((resources.files("lark") / "grammars" / f"{name}.lark").read_text(encoding="utf-8"))


def _imported_names(statement: Syntax, place: Place) -> tuple[str, list[tuple[Syntax, Syntax]]]:
    """The bundled grammar that an import names, and each (name there, name here)."""
    path, *rest = statement.children
    if rest and isinstance(rest[0], Tree):
        source, names = path.children, [(name, name) for name in rest[0].children]
    else:
        *source, name = path.children
        names = [(name, rest[0] if rest else name)]
    if path.data != "library" or ".".join(source) not in _BUNDLED:
        raise place.error(f"%import reads only names from Lark's bundled grammars: {', '.join(_BUNDLED)}")
    return ".".join(source), names
