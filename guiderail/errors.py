"""The errors that guiderail raises on purpose."""


class GuiderailError(Exception):
    """The root of every error below."""


class ConstraintError(GuiderailError, ValueError):
    """A constraint is malformed, unsupported, unsatisfiable or over a limit.

    The message names the place (a JSON pointer, or a line and column) and the cause.
    """


class VocabularyError(GuiderailError, ValueError):
    """A tokenizer cannot be read, or a vocabulary is inconsistent."""


class ArtifactError(GuiderailError):
    """A saved machine is damaged, foreign, or made for another vocabulary."""
