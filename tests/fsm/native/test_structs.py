"""Structs and vectors, as kernels see them."""

from guiderail.fsm.native import Alias, Int32, Owner, Struct, UInt8, Vec, entry, kernel
from guiderail.fsm.native.layout import layout
from guiderail.fsm.native.tables import Interner


class Record(Struct):
    kind: UInt8
    left: Int32
    body: Alias
    right: Int32


class Store(Struct):
    record: Record
    given: Vec[UInt8]
    kept: Vec[UInt8]
    interner: Interner


@kernel
def write_and_read(store: Store, value: int) -> tuple[int, int]:
    store.record.body = value
    return store.record.left, store.record.right


@kernel
def left_of(store: Store) -> int:
    return store.record.left


@kernel
def keep(store: Store, data: bytes, tag: int) -> tuple[int, bool, int]:
    start = len(store.given)
    store.given.load(data)
    store.kept.extend(store.given, start, len(store.given))
    number, is_new = store.kept.intern(store.interner, tag)
    return number, is_new, len(store.kept)


def test_an_alias_is_the_field_before_it():
    fields, size = layout(Record)
    assert ([field.offset for field in fields.values()], size) == ([0, 4, 4, 8], 12)
    store = Owner(Store)
    assert entry(write_and_read)(store.data, -7) == (-7, 0)


def test_interning_keeps_each_sequence_once_for_each_tag():
    store = Owner(Store)
    calls = [(b"abcd", 0), (b"abcdefgh", 0), (b"abcd", 0), (b"abcd", 1), (b"", 0), (b"", 0)]
    assert [entry(keep)(store.data, *call) for call in calls] == [
        (0, True, 4),
        (1, True, 12),
        (0, False, 12),
        (2, True, 16),
        (3, True, 16),
        (3, False, 16),
    ]


def test_a_struct_starts_empty_in_the_memory_of_one_that_was_dropped():
    for size in (4, 100_000, 4):  # a small vector is kept, and a large one is not
        store = Owner(Store)
        assert store.nbytes == 0
        assert entry(left_of)(store.data) == 0
        assert entry(keep)(store.data, b"a" * size, 0) == (0, True, size)
        entry(write_and_read)(store.data, 7)
        del store
