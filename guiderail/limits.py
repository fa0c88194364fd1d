"""Every limit that refuses a constraint or narrows its language, and the reason for each.

`Limits` holds those that a user may set. The constants after it are fixed.
"""

from __future__ import annotations

from dataclasses import dataclass, fields


@dataclass(frozen=True, kw_only=True)
class Limits:
    """For `Compiler(vocabulary, limits=...)`. The defaults admit the 5,751 MaskBench schemas tried.

    Past one of the first three, a constraint is refused with a `ConstraintError` that names the limit.
    Past one of the next three, tables are dropped and rebuilt as needed; no result changes.
    """

    # Terms in one intersection or difference (a pattern beside a format, say), and in all of one schema's
    # or one Lark grammar's: about 1 s and 150 MB.
    product_terms: int = 1_000_000
    # Steps in combining one schema's subschemas, beyond two per character of it: about 2 s.
    schema_steps: int = 1_500_000
    # Steps in expanding one regex's lookarounds and anchors, or one Lark terminal's lazy repeats: about 2 s.
    assertion_steps: int = 1_000_000

    # Machines kept for constraints that come again.
    cached_machines: int = 128
    # Growth of one machine's states and masks. Starting afresh costs one compilation.
    machine_bytes: int = 16 << 20
    # Growth of the masks that machines share. Starting afresh costs about 10 ms, and cold steps for a while.
    shared_bytes: int = 64 << 20

    # Work in building one machine's tables for a GPU: about 5 s. Past it, the machine is streamed.
    table_work: int = 60_000_000
    # Work in one step: about 0.1 s and 100 MB. Past it a mask is narrowed, or the sequence fails; both warn.
    step_work: int = 4_000_000

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int) or not 0 <= value < 2**31:
                raise ValueError(f"Limits.{field.name} must be a whole number below 2**31, not {value!r}")


# JSON Schema: the work of combining subschemas.

# Steps allowed on top of `Limits.schema_steps`, so that size alone never gets a schema refused.
SCHEMA_STEPS_PER_CHARACTER = 2
# Alternatives that combining may multiply a value into. Every step of decoding follows each. Refuses.
MOST_ALTERNATIVES = 512
# Past this many alternatives of an object, those that only add foreign keys are pruned. Narrows, and warns.
EXACT_ALTERNATIVES = 32
# Once a schema has spent its steps divided by this, it is *strained*: unions of any length are pruned, so
# that the remaining steps suffice. Narrows, and warns.
EXACT_STEPS_DIVISOR = 50
# The alternatives that one branch of a `oneOf` keeps in a strained schema. Narrows, and warns.
STRAINED_ONE_OF_ALTERNATIVES = 8

# JSON Schema: objects and arrays.

# Classes that overlapping patterns split the keys into. Each pattern can double them. Refuses.
MOST_KEY_CLASSES = 256
# Keys times alternatives up to which each alternative is also written in the order of first mention, which
# takes that many more nodes. Narrows, and warns.
MOST_REORDERED_KEYS = 2000
# Under a `maxProperties` this far above the named keys, they all count as present. That saves a state for
# each count at each key. Narrows.
MANY_EXTRA_KEYS = 256
# Extra keys that may come before one that a negation needs. Each is a further state. Narrows.
MOST_KEYS_BEFORE_WITNESS = 16
# Negations that one member may satisfy together. Each subset is written out, so with more of them a member
# satisfies one at a time. Narrows.
MOST_SHARED_WITNESSES = 4
# Items, or matches, that `contains` counts beyond those that it needs. Each is a further state. Narrows.
CONTAINS_HORIZON = 256
# With `uniqueItems`, the match for `contains` is among so many items. Each is a copy of the array. Narrows.
UNIQUE_MATCH_POSITIONS = 4
# Arrays and objects within one another in a unique item that is compared whole. Of deeper ones, an array can
# hold one array and one object. Narrows.
DEEPEST_SIGNATURE = 4
# Characters in the shortest value of a key or unique item, which is spelled out to plan an ending. Refuses.
LONGEST_SAMPLE = 10_000

# JSON Schema: whitespace and numbers. Runs are bounded so that a model cannot go on with one for ever.

# The default gap: enough for aligned values, an empty line, and 32 levels of four spaces. Narrows.
MOST_BLANKS, MOST_LINE_BREAKS, MOST_INDENT = 8, 2, 128
# Digits before the point: any 128-bit integer fits. Narrows.
MOST_WHOLE_DIGITS = 40
# The same under a `multipleOf` that takes division, where each digit costs a state per remainder. Narrows.
MOST_MULTIPLE_DIGITS = 20
# Digits after the point: a double is printed with at most 20. Narrows.
MOST_DECIMALS = 24
# Zeros after the last decimal that a `multipleOf` needs: enough for a price such as 5.00. Narrows.
MOST_PADDING_ZEROS = 2
# The exponents that may be written: those of doubles. Narrows.
EXPONENTS = (-324, 308)
# A range that holds no shorter numeral raises the limits above, up to this many digits. Refuses.
MOST_FORCED_DIGITS = 1000
# The exponent of a number in the schema, which exact arithmetic writes out: just past a double's. Refuses.
MOST_SCHEMA_EXPONENT = 400
# Division takes a state per remainder: so many for one factor, and for all together. Past either, only
# the valid values nearest to zero are listed. Narrows.
MOST_REMAINDERS, MOST_JOINT_REMAINDERS, MOST_LISTED_MULTIPLES = 1024, 4096, 1000
# Characters in an undeclared key that its closing tag repeats, as in MiniMax M3's tool calls. A budget keeps
# room for the longest. Narrows.
LONGEST_REPEATED_KEY = 40

# Regexes, grammars, spec files and requests. All of these refuse.

# Groups within groups, or classes within classes, in a regex. Later stages recurse over its tree.
MOST_REGEX_NESTING = 100
# The count of a repeat in a regex, which must fit a kernel's 32-bit integers.
MOST_REGEX_COUNT = 10**9
# States of a GBNF rule with `max_tokens`, each of which is checked in Python for whether the rule can end.
MOST_TOKEN_LIMITED_STATES = 2_000
# Steps in finding the free text before each tag of a GBNF `TagDispatch`: about 2 s.
MOST_DISPATCH_STEPS = 1_000_000
# Digits in a grammar's count or token id. Any such number fits 64 bits.
MOST_GRAMMAR_DIGITS = 18
# Characters in a Lark terminal with the terminals that it names written out. Each level can double it.
LONGEST_TERMINAL = 1_000_000
# Rules made from Lark templates. A template that hands itself a larger argument would make them for ever.
MOST_TEMPLATE_INSTANCES = 10_000
# States of a Lark terminal with a lazy repeat or a lookaround at its edge, which is determinised in Python.
MOST_BACKTRACKING_STATES = 5_000
# States of a Lark terminal that are searched for the ways in which it can end; one `\w` has hundreds. Past
# them its counts are taken as unbounded, so that it needs a separator even at its greatest length. Narrows.
# If it still has too many, it may end before its longest match, and warns. A `stop` with more is refused.
MOST_TERMINAL_STATES = 5_000
# Ways in which a Lark grammar's terminals can end, and nodes that its rules take to tell those apart.
MOST_BOUNDARIES, MOST_LEXED_NODES = 2_000, 2_000_000
# Steps in working that out, for all the terminals together: about 15 s. Lark's python.lark takes a tenth.
MOST_LEXING_STEPS = 10_000_000
# LR(0) states of a Lark grammar. Past them, any use of a terminal counts as all its uses do. Narrows.
MOST_LR_STATES = 20_000
# Characters of a YAML file as JSON. Aliases of aliases can make a short file stand for any amount of text.
MOST_YAML_CHARACTERS = 100_000_000
# Characters in a request's `vllm_xargs["guiderail"]`, which the server parses before it admits the request.
MOST_OPTION_CHARACTERS = 65536
# Processors in one request. Each ForceLastPhrase can double the machine.
MOST_REQUEST_PROCESSORS = 8

# Finishing within `max_tokens`. These count tokens, and narrow only the masks of a sequence near its limit.

# Padding is allowed only while this many are spare for each value to come, and at most so many in all. A
# word is a boolean, null or listed value. More would overrule a model that indents an answer which fits.
PADDING_CHARGE, PADDING_CHARGE_FOR_WORD, MOST_PADDING_CHARGE = 6, 2, 32
# What careful finishing keeps for each required value, beyond its shortest text. A number may take a token
# for each digit, and a format gets a further token for every two characters. A listed value gets the tokens
# of the longest one too. More would end free text that fits, and less would cut more outputs off.
RESERVE_FOR_NUMBER, RESERVE_FOR_TEXT, RESERVE_FOR_WORD, MOST_RESERVE = 8, 4, 2, 64
# What it keeps after a thought when one of several schemas follows, since the plan has only the shortest.
RESERVE_FOR_SCHEMAS = 32

# Drafts. These bound what a runtime keeps for them, and the time of one call. None changes an output.

MOST_HABITS = 1 << 15  # contexts, of about 100 bytes each; past this all are dropped and learned again
MOST_DRAFT_SPLITS = 1 << 13  # guessed texts whose tokens are remembered, with the same end
MOST_DRAFT_LOOKBACK = 512  # of a sequence's own tokens, in which a repeat is looked for
MOST_DRAFT_THREADS = 512  # a state with more, such as the start of a long list of values, gets no drafts

# A machine whose tables would pass one of these is streamed, which changes no result.
MOST_TABLE_STATES = 250_000  # a state takes some 100 bytes
MOST_TABLE_SET_BYTES = 32 << 20  # of rows and lists of tokens
MOST_RESIDENT_WATCHERS = 8  # texts that one sequence's processors watch for; a device keeps a state for each
MOST_RESIDENT_LABELS = 256  # choices with `boost_first_words`, which a device weighs in one vector
MOST_TABLE_EDGES = 255  # of one state; a byte holds an edge's number, and 0 means none
MOST_TABLE_RETURNS = 2**15 - 1  # so that a walk on the device can keep four in a 64-bit register
MOST_TABLE_COST = 2**20  # tokens in one planned path, so that a stack of 1,024 costs adds up in 32 bits
MOST_TABLE_HEIGHT = 64  # stack cells that one state's planned ending needs, which a device must keep free

# A resident sequence's memory on the device.
# Cells of its stack. Near this depth, a token is allowed only if the ending fits too. Narrows.
MOST_RESIDENT_DEPTH = 512
SHORTEST_LOG = 1 << 15  # tokens on record, which is 128 KB; only replays of a CUDA graph can overrun that
LONGEST_LOG = 1 << 20  # up to here, the log is as long as `max_tokens`

# Saved machines. These bound the time of a save and the size of a file. None changes a result.

MOST_EXPLORED_HEADS = 6000  # whose masks are found ahead of time
MOST_EXPLORING_WORK = 40_000_000  # in finding them: about 1 s
MOST_STORED_REACH_BYTES = 1 << 20  # of those masks, all of which each load reads
MOST_EAGER_TABLE_BYTES = 512 << 10  # GPU tables that are larger are read only when a GPU runtime asks

# Vocabularies and automata.

# Work allowed on top of `Limits.step_work`, so that size alone never narrows a mask.
STEP_WORK_PER_NODE = 32
# Bytes in one token, since a trie stores depths in 16 bits. Refuses.
MOST_TOKEN_BYTES = 2**15 - 1
# Planning an ending takes memory for each byte. A lexeme whose shortest text is longer than this is costed at
# one token a byte instead, so it needs a larger `max_tokens`, and its machine is streamed. Narrows.
MOST_PLANNED_BYTES = 1 << 16
# `forced_tokens` looks this far ahead, which bounds the time of one call. Later calls give the rest.
MOST_FORCED_BYTES = 1024
