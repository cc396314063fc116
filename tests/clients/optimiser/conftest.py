import pytest
from optimiser_cases import SEED, serving

from builders import write_skill
from skill_oracle.clients import Client, Constraint


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("oracle")) as address, Client(address) as client:
        yield client


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return write_skill(tmp_path_factory.mktemp("root"), '. "${0%/*}/a.sh"; . "${0%/*}/b.sh"', SEED)


@pytest.fixture
def constraint(client, root):
    return Constraint(client, root)
