"""Real PostgreSQL, Redis and SeaweedFS, on loopback. `scripts/test` installs them."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import httpx
import psycopg
import redis

from tests.harness import eventually, free_port

S3_KEY, S3_SECRET = "a-key", "a-secret-for-the-test-bucket"


class Engine:
    how_to_stop = signal.SIGKILL
    user = None

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="kernelgate-engine-"))
        self.port = free_port()
        self.process = None
        if self.user:
            shutil.chown(self.directory, self.user)

    def launch(self):
        with open(self.directory / "log", "a") as log:
            self.process = subprocess.Popen(
                [*map(str, self.command())],
                cwd=self.directory,
                env={**os.environ, "AWS_ACCESS_KEY_ID": S3_KEY, "AWS_SECRET_ACCESS_KEY": S3_SECRET},
                user=self.user,
                stdout=log,
                stderr=log,
            )
        return self

    def ready(self):
        def answers():
            assert self.process.poll() is None, (self.directory / "log").read_text()
            try:
                return self.probe()
            except (psycopg.Error, redis.RedisError, httpx.HTTPError):
                return False

        eventually(answers, 120)
        return self

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(self.how_to_stop)
            self.process.wait(60)

    def restart(self):
        self.stop()
        self.launch().ready()

    def close(self):
        self.stop()
        shutil.rmtree(self.directory)


class Postgres(Engine):
    how_to_stop = signal.SIGQUIT
    """Its immediate shutdown, after which it recovers as from a crash."""
    user = "nobody" if os.geteuid() == 0 else None

    def command(self):
        data = self.directory / "data"
        if not data.exists():
            self.make_data("initdb", "--username=kernelgate", "--auth=trust", "--encoding=UTF8")
        options = ("-D", data, "-p", self.port, "-h", "127.0.0.1", "-k", data)
        return [self.program("postgres"), *options]

    def program(self, name):
        return max(Path("/usr/lib/postgresql").glob("*/bin/postgres")).with_name(name)

    def make_data(self, program, *options):
        command = [self.program(program), *options, "--no-sync", "-D", self.directory / "data"]
        subprocess.run(command, user=self.user, cwd="/", check=True, capture_output=True)

    def replica(self):
        """A server that follows this one, once it is launched."""
        replica = Postgres()
        replica.make_data("pg_basebackup", "-d", self.url(), "-R", "--checkpoint=fast")
        return replica

    def url(self, database="postgres"):
        return f"postgresql://kernelgate@127.0.0.1:{self.port}/{database}"

    def probe(self):
        return query(self.url(), "SELECT 1")

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        query(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)


class Redis(Engine):
    """It saves only when it is told to."""

    def command(self):
        return ["redis-server", "--port", self.port, "--bind", "127.0.0.1", "--save", ""]

    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def client(self):
        return redis.Redis("127.0.0.1", self.port)

    def probe(self):
        with self.client() as client:
            return client.ping()


class RedisClusterNode(Redis):
    def __init__(self):
        super().__init__()
        self.gossip_port = free_port()

    def command(self):
        return [*super().command(), "--cluster-enabled", "yes", "--cluster-port", self.gossip_port]

    def cluster(self, *words):
        with self.client() as client:
            return client.execute_command("CLUSTER", *words)


@contextlib.contextmanager
def redis_cluster(shards):
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(contextlib.closing(RedisClusterNode())) for _ in range(shards)]
        for number, node in enumerate(nodes):
            first, after = (16384 * n // shards for n in (number, number + 1))
            node.launch().ready().cluster("ADDSLOTSRANGE", first, after - 1)
            node.cluster("MEET", "127.0.0.1", nodes[0].port, nodes[0].gossip_port)
        eventually(lambda: all(b"cluster_state:ok" in node.cluster("INFO") for node in nodes))
        yield nodes


class Seaweed(Engine):
    def command(self):
        ports = {f"{part}.port.grpc": free_port() for part in ("master", "volume", "filer", "s3")}
        ports |= {f"{part}.port": free_port() for part in ("master", "volume", "filer")}
        ports |= {"s3.port": self.port, "s3.port.iceberg": 0}
        return [
            shutil.which("weed") or Path(sys.prefix, "seaweedfs/bin/weed"),
            *("server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.peers=none", "-volume.minFreeSpace=0"),
            *("-master.volumeSizeLimitMB=1024", "-volume.max=100"),
            *(f"-{part}.localSocket={self.directory}/{part}.sock" for part in ("filer", "s3")),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]

    def url(self):
        place = f"kernelgate/{uuid.uuid4().hex}"
        return f"s3://{S3_KEY}:{S3_SECRET}@{place}?endpoint=http://127.0.0.1:{self.port}&region=us-east-1"

    def probe(self):
        return httpx.get(f"http://127.0.0.1:{self.port}/healthz", trust_env=False).is_success


def query(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []
