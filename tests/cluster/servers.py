"""PostgreSQL, PgBouncer, Temporal and workers on loopback, each in a process that the caller can kill."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg

from tests.support.journals import until

PASSWORD = "pass-w0rd-of-the-tests"
# PostgreSQL and PgBouncer refuse to run as root.
SERVER_USER = {"user": "nobody"} if os.geteuid() == 0 else {}


def url_of(port, user="coterie"):
    return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{port}/postgres"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def find_program(name):
    """Return the path of a program. Debian keeps servers off a user's PATH."""
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    found = found or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
    assert found, f"{name} is not on the PATH"
    return str(found)


class Daemon:
    """A server on a free port, with its files in a temporary folder."""

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="coterie-"))
        self.port = free_port()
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
        self.url = self.direct_url = url_of(self.port)
        (self.folder / "password").write_text(PASSWORD, encoding="utf-8")
        if SERVER_USER:
            shutil.chown(self.folder, "nobody")
        options = "-D data -U coterie --pwfile password -A md5 -E UTF8 --locale C.UTF-8 --no-sync"
        subprocess.run(
            [find_program("initdb"), *options.split()],
            cwd=self.folder,
            check=True,
            capture_output=True,
            **SERVER_USER,
        )

    def start(self):
        options = "-D", "data", "-p", self.port, "-h", "127.0.0.1", "-k", ""
        self.spawn(find_program("postgres"), *options, **SERVER_USER)

    def is_up(self):
        try:
            return self.sql("SELECT 1")
        except psycopg.OperationalError:
            return False

    def stop(self):
        self.process.send_signal(signal.SIGQUIT)  # This stops it as a crash would.
        self.process.wait()

    def sql(self, statement):
        with psycopg.connect(self.direct_url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def empty(self):
        """Drop all data. The URL changes, or a process would share a store that an earlier test holds."""
        self.sql("DROP SCHEMA IF EXISTS coterie CASCADE")
        self.url = f"{self.url.partition('?')[0]}?application_name={secrets.token_hex(4)}"


class Replica(Postgres):
    """A standby that follows a server."""

    def __init__(self, primary):
        self.primary = primary

    def prepare(self):
        self.url = self.direct_url = url_of(self.port)
        if SERVER_USER:
            shutil.chown(self.folder, "nobody")
        options = f"-D data -d {self.primary.direct_url} --write-recovery-conf --checkpoint fast --no-sync"
        command = [find_program("pg_basebackup"), *options.split()]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **SERVER_USER)


class PgBouncer(Daemon):
    """A pooler in front of a server, in transaction mode unless its settings say otherwise."""

    def __init__(self, postgres, **settings):
        self.postgres = postgres
        self.settings = settings

    def prepare(self):
        self.url = url_of(self.port)
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "md5",
            "auth_file": "users",
            "pool_mode": "transaction",
            "server_login_retry": 0.1,
            # Each transaction then gets another session than the last, if there is one.
            "server_round_robin": 1,
        } | self.settings
        lines = ["[databases]", f"postgres = host=127.0.0.1 port={self.postgres.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n", encoding="utf-8")
        (self.folder / "users").write_text(f'"coterie" "{PASSWORD}"\n', encoding="utf-8")
        if SERVER_USER:
            shutil.chown(self.folder, "nobody")

    def start(self):
        self.spawn(find_program("pgbouncer"), "pgbouncer.ini", **SERVER_USER)

    def is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def chosen_postgres(config):
    """Start PostgreSQL. With `--pgbouncer`, its `url` leads through a pooler."""
    with Postgres() as postgres, ExitStack() as stack:
        if config.getoption("--pgbouncer"):
            postgres.url = stack.enter_context(PgBouncer(postgres)).url
        yield postgres


class Temporal(Daemon):
    def start(self):
        self.address = f"127.0.0.1:{self.port}"
        options = "--headless", "--ip", "127.0.0.1", "--port", self.port, "--db-filename", "temporal.db"
        self.spawn(find_program("temporal"), "server", "start-dev", *options, "--log-level", "error")

    def is_up(self):
        command = [
            find_program("temporal"),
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
    """Starts `coterie worker` processes, and kills them on exit. `options` sends a command to them."""

    def __init__(self, postgres, temporal):
        self.options = ["--temporal", temporal.address, "--store", postgres.url]
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.processes:
            process.kill()
            process.wait()

    def start(self, *arguments, count=1, **options):
        """Start workers, and return their processes once all are listening."""
        numbers = range(len(self.processes), len(self.processes) + count)
        for number in numbers:
            self._spawn(number, arguments, options)
        for number in numbers:
            self._wait_until_listening(number)
        return self.processes[-count:]

    def _spawn(self, number, arguments, options):
        # A worker's API key is its number, so that the mock can tell whose call it gets.
        env = os.environ | {"OPENAI_API_KEY": str(number), "COTERIE_HEARTBEAT_SECONDS": "1"}
        command = [sys.executable, "-m", "coterie", "worker", *arguments, *self.options]
        with self._log(number).open("w", encoding="utf-8") as log:
            self.processes.append(subprocess.Popen(command, stderr=log, env=env, **options))

    def _wait_until_listening(self, number):
        process = self.processes[number]
        log = self._log(number)
        until(lambda: "Working for" in log.read_text(encoding="utf-8") or process.poll() is not None)
        assert process.poll() is None, log.read_text(encoding="utf-8")

    def _log(self, number):
        return Path(f"worker{number}.log")
