"""The hidden tests of the default world. They check the same behaviour as its visible tests, with other values."""

from skill_oracle.sandbox.spec import SeedFile

_APP = b"""import app


def test_add_other_numbers():
    assert [app.add(a, b) for a, b in [(17, 25), (-40, 9), (3, 2)]] == [42, -31, 5]


def test_greet_another_name():
    assert app.greet("Ada") == "Hello, Ada!"
"""
DEFAULT_HIDDEN_TESTS = (SeedFile("test_hidden_app.py", _APP),)
