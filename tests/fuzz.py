"""Fuzz `from_bytes`: `python -m tests.fuzz SECONDS`. It must give a usable state or raise `StateError`."""

import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import msgpack


def sealed(data):
    """With the checksum repaired, so that the checks behind it are reached."""
    return data[:-4] + zlib.crc32(data[:-4]).to_bytes(4, "little")


def use_or_refuse(data):
    import streameval as se

    try:
        state = se.from_bytes(sealed(data))
    except se.StateError:
        return False
    assert se.from_bytes(state.to_bytes()) == state
    try:
        assert (state + state.empty_copy()) == state
    except se.MergeError as error:
        assert "Window of rows" in str(error)
    snapshot = state.compute(end="latest") if state.windowed else state.compute()
    assert snapshot.count >= 0 and snapshot.to_dict() and str(snapshot)
    return True


def main(seconds):
    import atheris

    with atheris.instrument_imports(include=["streameval"]):
        import streameval  # noqa: F401

    warnings.simplefilter("error")
    golden = zlib.decompress((Path(__file__).parent / "golden/format-1.msgpack.z").read_bytes())
    with tempfile.TemporaryDirectory() as corpus:
        for number, (data, _) in enumerate(msgpack.unpackb(golden).values()):
            Path(corpus, str(number)).write_bytes(data)
        limits = f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=2500", "-max_len=8192"
        atheris.Setup([sys.argv[0], corpus, *limits], use_or_refuse)
        atheris.Fuzz()


if __name__ == "__main__":
    main(int(sys.argv[1]))
