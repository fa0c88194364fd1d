"""Regular expressions, in Python's syntax and in ECMA-262's, as terms."""

from guiderail.compile.regex.terms import char_term, regex_term

__all__ = ["char_term", "regex_term"]
