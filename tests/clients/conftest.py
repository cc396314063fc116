import pytest

from skill_oracle.clients import connection


@pytest.fixture
def impatient(monkeypatch):
    """New clients make all their attempts to reach an oracle, but hardly pause between them."""
    options = dict(connection._OPTIONS)
    options["grpc.service_config"] = options["grpc.service_config"].replace('"0.25s"', '"0.01s"')
    monkeypatch.setattr(connection, "_OPTIONS", tuple(options.items()))
