"""How much work and memory a compiler may spend."""

from __future__ import annotations

from dataclasses import dataclass, fields


@dataclass(frozen=True, kw_only=True)
class Limits:
    """For `Compiler(vocabulary, limits=...)`. The defaults admit the 5,751 MaskBench schemas tried.

    Past one of the first three, a constraint is refused with a `ConstraintError` that names the limit.
    Past one of the next three, tables are dropped and rebuilt as needed; no result changes.
    """

    # Terms in one intersection or difference (a pattern beside a format, say): about 1 s and 150 MB.
    product_terms: int = 1_000_000
    # Steps in combining one schema's subschemas, beyond two per character of it: about 2 s.
    schema_steps: int = 1_500_000
    # Steps in expanding one regex's lookarounds and anchors: about 2 s.
    assertion_steps: int = 1_000_000

    # Machines kept for constraints that come again.
    cached_machines: int = 128
    # Growth of one machine's states and masks. Starting afresh costs one compilation.
    machine_bytes: int = 16 << 20
    # Growth of the masks that machines share. Starting afresh costs about 0.1 s, and cold steps for a while.
    shared_bytes: int = 64 << 20

    # Work in building one machine's tables for a GPU: about 5 s. Past it, the machine is streamed.
    table_work: int = 60_000_000

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int) or not 0 <= value < 2**31:
                raise ValueError(f"Limits.{field.name} must be a whole number below 2**31, not {value!r}")


# A machine whose tables would pass one of these is streamed, which changes no result.
MOST_TABLE_STATES = 250_000  # a state takes some 100 bytes
MOST_TABLE_SET_BYTES = 32 << 20  # of rows and lists of tokens
MOST_RESIDENT_WATCHERS = 8  # texts that one sequence's processors watch for; a device keeps a state for each
MOST_RESIDENT_LABELS = 256  # choices with `boost_first_words`, which a device weighs in one vector
