"""The persistent map, against copies of a dict."""

import random

from guiderail.compile.json_schema.emit.persistent import PersistentMap


def test_every_version_keeps_its_own_values():
    chance, versions = random.Random(0), [(PersistentMap(), {})]
    keys = [
        *range(-50, 50),
        *map(str, range(100)),
        *(i * (2**61 - 1) for i in range(20)),
    ]  # equal hashes last
    for value in range(1000):
        ours, theirs = chance.choice(versions[-3:])
        key = chance.choice(keys)
        versions.append((ours.adding(key, value), theirs | {key: value}))
    for ours, theirs in versions[::20]:
        assert [ours.get(key, None) for key in keys] == [theirs.get(key) for key in keys]
