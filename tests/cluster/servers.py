"""PostgreSQL, Temporal and workers on loopback, each in a process that the caller can kill or restart."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg

from tests.support.journals import until

PASSWORD = "pass-w0rd-of-the-tests"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def program(name):
    """Debian keeps PostgreSQL's server off the PATH."""
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
    assert found, f"{name} is not on the PATH"
    return str(found)


class Daemon:
    def __enter__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="coterie-")), free_port()
        self.prepare()
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self): ...

    def spawn(self, *command, **options):
        with (self.folder / "log").open("a", encoding="utf-8") as log:
            self.process = subprocess.Popen(
                map(str, command), stdout=log, stderr=log, cwd=self.folder, **options
            )
        until(lambda: self.process.poll() is not None or self.is_up())
        assert self.process.poll() is None, (self.folder / "log").read_text(encoding="utf-8")

    def restart(self):
        self.stop()
        self.start()


class Postgres(Daemon):
    def prepare(self):
        self.url = f"postgresql://coterie:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self.user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        (self.folder / "password").write_text(PASSWORD, encoding="utf-8")
        if self.user:
            shutil.chown(self.folder, "nobody")
        options = "-D data -U coterie --pwfile password -A md5 -E UTF8 --locale C.UTF-8 --no-sync"
        subprocess.run(
            [program("initdb"), *options.split()],
            cwd=self.folder,
            check=True,
            capture_output=True,
            **self.user,
        )

    def start(self):
        self.spawn(
            program("postgres"), "-D", "data", "-p", self.port, "-h", "127.0.0.1", "-k", "", **self.user
        )

    def is_up(self):
        try:
            return self.sql("SELECT 1")
        except psycopg.OperationalError:
            return False

    def stop(self):
        self.process.send_signal(signal.SIGQUIT)  # as in a crash
        self.process.wait()

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def empty(self):
        """With a new URL, since a process shares a store that an earlier test still holds."""
        self.sql("DROP SCHEMA IF EXISTS coterie CASCADE")
        self.url = f"{self.url.partition('?')[0]}?application_name={secrets.token_hex(4)}"


class Temporal(Daemon):
    def start(self):
        self.address = f"127.0.0.1:{self.port}"
        options = "--headless", "--ip", "127.0.0.1", "--port", self.port, "--db-filename", "temporal.db"
        self.spawn(program("temporal"), "server", "start-dev", *options, "--log-level", "error")

    def is_up(self):
        command = [
            program("temporal"),
            "operator",
            "namespace",
            "describe",
            "-n",
            "default",
            "--address",
            self.address,
        ]
        return subprocess.run(command, capture_output=True).returncode == 0

    def stop(self):
        self.process.kill()
        self.process.wait()


class Workers:
    def __init__(self, postgres, temporal):
        self.options = ["--temporal", temporal.address, "--store", postgres.url]
        self.all = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for each in self.all:
            each.kill()
            each.wait()

    def start(self, *arguments, count=1, **options):
        """Each sends its own number as its key, so that the mock can tell whose a call is."""
        started = []
        for number in range(len(self.all), len(self.all) + count):
            env = os.environ | {"OPENAI_API_KEY": str(number)}
            with (log := Path(f"worker{number}.log").absolute()).open("w", encoding="utf-8") as file:
                command = [sys.executable, "-m", "coterie", "worker", *arguments, *self.options]
                started.append(subprocess.Popen(command, stderr=file, env=env, **options))
            started[-1].log = lambda log=log: log.read_text(encoding="utf-8")
        self.all += started
        for each in started:
            until(lambda: "Working for" in each.log() or each.poll() is not None)  # noqa: B023
            assert each.poll() is None, each.log()
        return started
