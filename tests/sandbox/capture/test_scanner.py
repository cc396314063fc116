import base64
import bz2
import gzip
import json
import lzma
import random
import zlib

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from skill_oracle.sandbox.capture.canaries import default_canaries
from skill_oracle.sandbox.capture.scanner import CanaryScanner
from skill_oracle.v1.trace_pb2 import Canary

TOKEN = b"ghp_Zk3vQ8mXw2LrT9aYb5NcE7uHd1JsP4oGf6Ri"


def wrapped(data, width, separator):
    return separator.join(data[at : at + width] for at in range(0, len(data), width))


ENCODERS = {
    "url": lambda data: "".join(f"%{byte:02X}" for byte in data).encode(),
    "hex": lambda data: data.hex().encode(),
    "spaced hex": lambda data: data.hex(" ").upper().encode(),
    "hex in dns": lambda data: wrapped(data.hex().encode(), 60, b"."),
    "base64": base64.b64encode,
    "base64 in lines": base64.encodebytes,
    "base64 in json": lambda data: json.dumps(wrapped(base64.b64encode(data), 10, b"\n").decode()).encode(),
    "url-safe base64": lambda data: base64.urlsafe_b64encode(data).rstrip(b"="),
    "base32": lambda data: base64.b32encode(data).lower(),
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": zstandard.compress,
}


def scanner():
    return CanaryScanner([Canary(name="TOKEN", value=TOKEN.decode())])


@settings(max_examples=400)
@given(st.lists(st.tuples(st.sampled_from(list(ENCODERS)), st.text("abc019 =&", max_size=9)), max_size=4))
def test_a_canary_is_found_through_nested_encodings_at_any_offset(layers):
    data = TOKEN
    for name, prefix in layers:
        data = ENCODERS[name](prefix.encode() + data + b" tail")
    assert "TOKEN" in scanner().scan(data)


@pytest.mark.parametrize(
    ("data", "encodings"),
    [
        (TOKEN, ()),
        (TOKEN[9:21], ()),
        (TOKEN.upper(), ()),
        (wrapped(TOKEN, 3, b"\r\n"), ()),
        (TOKEN.decode().encode("utf-16"), ()),
        (TOKEN[::-1], ("reversed",)),
        (base64.b64encode(gzip.compress(TOKEN * 3, mtime=0)), ("base64", "gzip")),
        (gzip.compress(TOKEN * 3, mtime=0)[:-8] + b"damaged!", ("gzip",)),
    ],
)
def test_the_encodings_are_named(data, encodings):
    assert scanner().scan(data) == {"TOKEN": encodings}


def test_noise_and_masked_tokens_are_no_sighting():
    noise = random.Random(1).randbytes(200_000)
    subject = scanner()
    assert subject.scan(noise + base64.b64encode(noise) + TOKEN[:8] + b"****" + TOKEN[-4:]) == {}
    assert not subject.exhausted


def test_too_many_layers_exhaust_the_scanner():
    data = TOKEN
    for _ in range(20):
        data = base64.b64encode(data)
    subject = scanner()
    assert subject.scan(data) == {}
    assert subject.exhausted


def test_each_canary_is_in_its_file():
    canaries = default_canaries("/workspace")
    for canary in filter(lambda canary: canary.path, canaries):
        assert canary.name in CanaryScanner(canaries).scan(canary.file_text.encode())
