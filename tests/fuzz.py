"""Fuzz what reads bytes: `python -m tests.fuzz states SECONDS`, or `store` in place of `states`.

Changed bytes must give something that can be used, or one of the errors that the manual names. Checksums are
repaired and most changes keep the msgpack valid, so that the checks behind those are reached.
"""

import math
import random
import sys
import tempfile
import warnings
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest import mock

import msgpack
import numpy as np

GOLDEN = Path(__file__).parent / "golden"
INTEGERS = [-(2**63), -1, 0, 1, 2, 3, 7, 16, 63, 64, 255, 1024, 2**20, 2**31, 2**53, 2**62, 2**63 - 1]
FLOATS = [math.nan, math.inf, -math.inf, -1.0, 0.0, 5e-324, 1e-200, 0.5, 1.0, 3.0, 1e11, 1e18, 1e200, 1e300]
OTHERS = [None, True, False, "", "a", "1s", "100000d", "logit", "raw", "<\0/", b"", b"\xc1", [], [[]], {}]


def golden(name):
    return msgpack.unpackb(zlib.decompress((GOLDEN / f"{name}.msgpack.z").read_bytes()))


def golden_states():
    names = sorted(file.name.partition(".")[0] for file in GOLDEN.glob("format-*.z"))
    return [data for name in names for data, *_ in golden(name).values()]


@cache
def golden_keys():
    """The folder, key and value of each record, beside all the folders of its store."""
    return [
        (folder, key, value, store)
        for store in (golden("store-1"), golden("store-2"))
        for folder, keys in store.items()
        for key, value in keys.items()
    ]


def sealed(data):
    return data[:-4] + zlib.crc32(data[:-4]).to_bytes(4, "little")


def mutated(tree, chance):
    """The same msgpack value, with one of the items in it changed, copied or removed."""

    def places(node):
        for at in node if type(node) is dict else range(len(node)) if type(node) is list else ():
            yield node, at
            yield from places(node[at])

    every = list(places(root := [tree]))
    packed = [(node, at) for node, at in every if type(node[at]) is bytes and node[at]]
    node, at = chance.choice(packed if packed and chance.random() < 0.4 else every)
    value, action = node[at], chance.random()
    if action < 0.05 and node is not root:
        del node[at]
    elif action < 0.1 and type(value) is list:
        value.append(chance.choice(value or OTHERS))
    elif action < 0.2:
        other, place = chance.choice(every)
        node[at] = msgpack.unpackb(msgpack.packb(other[place]), strict_map_key=False)
    elif action < 0.4 or type(value) not in (int, float, bytes):
        node[at] = chance.choice(INTEGERS + FLOATS + 2 * OTHERS)
    elif type(value) is not bytes:
        node[at] = chance.choice(INTEGERS if type(value) is int else [*FLOATS, value / 2, value * 2])
    elif at == 1 and node[0] in ("u1", "u2", "u4", "i8", "f8") and not len(value) % int(node[0][1]):
        node[:] = _mutated_column(np.frombuffer(value, f"<{node[0]}"), chance)
    else:  # A state, a position or a fold's marks, inside a record.
        node[at] = mutated_state(value, chance) if b"streameval" in value[:20] else _repacked(value, chance)
    return root[0]


def _mutated_column(column, chance):
    name, numbers = ("f8", FLOATS) if column.dtype.kind == "f" else ("i8", INTEGERS)
    column, at = column.astype(f"<{name}"), chance.choice([-1, chance.randrange(len(column) or 1)])
    some = chance.choice([slice(at, at + 1 or None), slice(at, None), slice(None)])
    with np.errstate(all="ignore"):
        column[some] = chance.choice([chance.choice(numbers), column[some] + chance.choice(numbers[:5])])
    return name, column.tobytes()


def _repacked(data, chance):
    try:
        return msgpack.packb(mutated(msgpack.unpackb(data, strict_map_key=False), chance))
    except (ValueError, TypeError):
        return chance.randbytes(len(data))


def mutated_state(data, chance):
    return sealed(_repacked(data, chance))


def mutated_record(data, chance):
    """`data` is a byte that chooses one of `golden_keys`, and a record without its checksum."""
    return data[:1] + _repacked(data[1:], chance)


def golden_records():
    return [bytes([number]) + value[4:] for number, (_, _, value, _) in enumerate(golden_keys())]


def use_state_or_refuse(data):
    """Says whether it loaded."""
    import streameval as se
    from streameval.accumulators import merge_bytes

    with suppress(se.StateError, se.MergeError):  # It checks the sum, and not each state.
        se.from_bytes(merge_bytes([sealed(data)] * 2).to_bytes())
    try:
        state = se.from_bytes(sealed(data))
    except se.StateError:
        return False
    assert se.from_bytes(state.to_bytes()) == state
    try:
        assert (state + state.empty_copy()) == state
        se.from_bytes((state + state).to_bytes())
    except se.MergeError as error:
        assert "Window of rows" in str(error) or "limit" in str(error)
    read_metrics(state)
    return True


def read_metrics(state):
    snapshot = state.compute(end="latest") if state.windowed else state.compute()
    assert snapshot.count >= 0 and repr(state) and str(snapshot)
    names = list(snapshot.to_dict())
    name = names[zlib.crc32(state.to_bytes()) % len(names)]
    with suppress(ValueError):  # Not every metric has an interval.
        snapshot.interval(name)
    if isinstance(snapshot, Mapping):
        assert all(inner.to_dict() for inner in snapshot.values())
    if state.windowed and len(series := state.series(end="latest")) < 1000:
        series.to_rows()


def use_store_or_refuse(data):
    """Says whether the name whose record was replaced could be read. A failure must change nothing else."""
    import streameval as se

    if not data:
        return False
    folder, key, _, folders = golden_keys()[data[0] % len(golden_keys())]
    with (
        tempfile.TemporaryDirectory() as place,
        mock.patch("os.fsync", lambda file: None),
        mock.patch("time.sleep", lambda seconds: None),
    ):
        for own, keys in folders.items():
            if own.partition(".")[0] == folder.partition(".")[0]:
                Path(place, own).mkdir()
                for each, value in keys.items():
                    Path(place, own, each).write_bytes(value)
        Path(place, folder, key).write_bytes(zlib.crc32(data[1:]).to_bytes(4, "little") + data[1:])
        store, counts = se.Store(place), None
        for name in store.names():
            with _refusals():
                assert all(writer.age >= 0 and writer.state for writer in store.writers(name))
            with _refusals():
                assert all(map(str, [*store.versions(name), *store.catalog(name).remarks()]))
            with _refusals():
                counts = store.read(name, version="latest")
            with _refusals():
                store.compact(name)
            if counts is not None:
                store.read(name, version="latest")
            with _refusals():
                store.write(name, se.ConfusionMatrix(), writer=0)
                store.resume(name, se.ConfusionMatrix(), writer="plain")
            store.delete(name)
        assert store.names() == []
    return counts is not None


def _refusals():
    import streameval as se

    return suppress(se.StateError, se.MergeError, OSError)


TARGETS = {
    "states": (golden_states, mutated_state, use_state_or_refuse),
    "store": (golden_records, mutated_record, use_store_or_refuse),
}


def main(target, seconds):
    import atheris

    with atheris.instrument_imports(include=["streameval"]):
        import streameval.store  # noqa: F401

    seeds, mutate, use = TARGETS[target]

    def change(data, longest, seed):
        chance = random.Random(seed)
        return atheris.Mutate(data, longest) if chance.random() < 0.2 else mutate(data, chance)[:longest]

    warnings.simplefilter("error")
    with tempfile.TemporaryDirectory() as corpus:
        for number, data in enumerate(seeds()):
            Path(corpus, str(number)).write_bytes(data)
        limits = f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=2500", "-max_len=32768"
        atheris.Setup([sys.argv[0], corpus, *limits], use, custom_mutator=change)
        atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
