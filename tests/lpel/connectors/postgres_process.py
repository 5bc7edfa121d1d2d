"""A PostgreSQL server of our own, for tests and benchmarks. It listens only on a socket in its folder."""

import contextlib
import glob
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time

import psycopg

PASSWORD = "s3cr3t-of-the-tests"
# Debian keeps the server's programs off the PATH.
INITDB = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)


class Server:
    def __init__(self, *, durable=False):
        self.folder = tempfile.mkdtemp(prefix="postgres")
        self._numbers = itertools.count()
        self._options = ["-h", "", "-k", self.folder, "-c", f"fsync={'on' if durable else 'off'}"]
        # The server refuses to run as root.
        self._owner = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
        if self._owner:
            shutil.chown(self.folder, "nobody")
        line = "-D data -U lpel -A password --pwfile password -E UTF8 --locale C --no-sync"
        with open(os.path.join(self.folder, "password"), "w") as file:
            file.write(PASSWORD)
            os.fchmod(file.fileno(), 0o644)
        subprocess.run(
            [INITDB, *line.split()], cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self._owner
        )
        self.start()

    def start(self):
        line = [os.path.join(os.path.dirname(INITDB), "postgres"), "-D", "data", *self._options]
        self._process = subprocess.Popen(line, cwd=self.folder, stderr=subprocess.DEVNULL, **self._owner)
        while self._process.poll() is None:
            with contextlib.suppress(psycopg.OperationalError):
                return psycopg.connect(Database(self, "public").url).close()
            time.sleep(0.02)
        raise RuntimeError("postgres did not start")

    def stop(self):
        """As in a crash: the next start recovers from the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def new_database(self):
        name = f"test{next(self._numbers)}"
        Database(self, "public").query(f"CREATE SCHEMA {name}")
        return Database(self, name)


class Database:
    """Really a schema that comes first in the search path, since that is far quicker to make."""

    def __init__(self, server, schema):
        self.server, self.schema = server, schema
        options = f"host={server.folder}&options=-csearch_path%3D{schema}"
        self.url = f"postgresql://lpel:{PASSWORD}@/postgres?{options}"

    def query(self, text, parameters=None):
        """Its rows as tuples, if it gives any."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(text, parameters)
            return cursor.fetchall() if cursor.description else None
