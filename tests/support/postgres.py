"""A real PostgreSQL server, of the tests' own."""

import itertools
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

PASSWORD = "only-for-tests-7f3a"


class Cluster:
    """It listens only on a socket in its folder."""

    def __init__(self, folder):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
        assert found, "PostgreSQL is missing. Install Debian's postgresql package."
        self.folder, self._programs, self._numbers = folder, found[-1].parent, itertools.count()
        # It refuses to run as root.
        self.user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        shutil.chown(folder, self.user.pw_uid)
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        self._run("initdb", "-U", "oracle", "--pwfile=password", "-A", "scram-sha-256", "-N", "--no-locale", "-EUTF8")

    def _run(self, program, *arguments):
        user = {"user": self.user.pw_uid, "group": self.user.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
        command = [self._programs / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, env={}, capture_output=True, text=True, timeout=120, **user)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        self._run("pg_ctl", "start", "-l", "log", "-o", f"-k {self.folder} -h '' -p 5432 -F -c shared_buffers=16MB")

    def stop(self):
        """As in a crash."""
        self._run("pg_ctl", "stop", "-m", "immediate")

    def url(self, database):
        return f"postgresql://oracle:{PASSWORD}@/{database}?host={self.folder}&port=5432"

    def new_database(self, options=""):
        name = f"evidence_{next(self._numbers)}"
        execute(self.url("postgres"), f"CREATE DATABASE {name} {options}")
        return self.url(name)


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as database:
        cursor = database.execute(statement)
        return cursor.fetchall() if cursor.description else []


@pytest.fixture(scope="session")
def cluster():
    # Another user cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        cluster = Cluster(Path(folder))
        cluster.start()
        yield cluster
        cluster.stop()


@pytest.fixture
def postgres(cluster):
    """The URL of an empty database."""
    return cluster.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    """What --cache takes, for an empty store of each kind."""
    return request.getfixturevalue("postgres") if request.param == "postgres" else str(tmp_path / "evidence.db")
