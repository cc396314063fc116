import pytest

from skill_oracle.oracle.skills.permissions import Declaration, secret_entry, widenings


def test_a_new_moved_or_dropped_secret_widens():
    none, one, moved = Declaration(), Declaration(secrets=("K=a.example",)), Declaration(secrets=("K=b.example",))
    assert not list(widenings(one, one))
    assert list(widenings(one, none)) == list(widenings(one, moved)) == ["the secret K for a.example"]
    assert list(widenings(none, one)) == ["any use of K (it is gone from oracle.secrets)"]


@pytest.mark.parametrize("entry", ["TOKEN", "=a.example", "PATH=a.example"])
def test_a_bad_entry_is_refused(entry):
    with pytest.raises(ValueError, match=r"oracle\.secrets"):
        secret_entry(entry)
