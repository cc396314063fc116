import pytest

from skill_oracle.oracle import config
from skill_oracle.proto.errors import BadInput
from skill_oracle.rules.schema.files import read_toml


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_toml_is_read_as_any_editor_saves_it(tmp_path, encoding):
    (path := tmp_path / "a.toml").write_bytes('a =\t"café" \r\nb = 1'.encode(encoding))
    assert read_toml(path) == {"a": "café", "b": 1}


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("b =\xa01", "has a no-break space. Retype it in plain characters."),
        ("b = “x”", "has a left double quotation mark. Retype it in plain characters."),
        ("b = x", "(at line 2, column 5)."),
    ],
)
def test_a_character_that_only_looks_right_is_named(tmp_path, line, ending):
    (path := tmp_path / "a.toml").write_text(f'a = "\xa0"\n{line}\n', encoding="utf-8")
    with pytest.raises(BadInput) as refusal:
        read_toml(path)
    assert str(refusal.value).endswith(ending)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[exceptions]\nskill = "a"', "exceptions: this takes a list. In TOML, each entry's header has two pairs"),
        ('[[exceptions]]\nskill = "a"\nrule = "b"\nsubject = "c"\nreason = " "', "reason: this is empty"),
        ('[prices.m]\ninput = "$3"\noutput = 4', "prices.m.input: this takes a plain number"),
        ("budget = 5", "Pass --budget"),
    ],
)
def test_a_usual_slip_is_named_in_the_files_own_terms(tmp_path, text, message):
    (path := tmp_path / "a.toml").write_text(text)
    with pytest.raises(BadInput, match=message):
        config.load(path)
