import codecs

import pytest

from skill_oracle.proto.text import decode, decode_log

TEXT = "“café”\xa0€5\nnext\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_is_the_same_however_it_was_saved(encoding, ending):
    assert decode(TEXT.replace("\n", ending).encode(encoding)) == TEXT


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-32-be"])
def test_big_endian_text_is_read_by_its_byte_order_mark(encoding):
    assert decode(f"\ufeff{TEXT}".encode(encoding)) == TEXT


def test_the_content_cannot_choose_the_encoding():
    declaration = b'<?xml version="1.0" encoding="cp037"?>'
    assert decode(declaration + b"\x81 sudo id") == declaration.decode() + "\x81 sudo id"
    assert decode(b"a\0b\0") == "a\0b\0"


@pytest.mark.parametrize("data", [b"", codecs.BOM_UTF8])
def test_an_empty_file_is_empty_text_and_no_warning(data, caplog):
    assert decode(data) == "" and not caplog.records


def test_a_damaged_byte_of_a_log_is_escaped_and_the_rest_is_kept():
    assert decode_log("é".encode() + b"\xff\r\n") == "é\\xff\r\n"
    assert decode_log("é".encode("utf-16") + b"x") == "é\\x78"
