"""Gateways and workers, as real processes."""

import contextlib
import json
import signal

from tests.cluster.engines import Postgres, Redis, Seaweed, query
from tests.egress import sites
from tests.harness import Server, eventually


class Worker(Server):
    words = ("worker",)
    announcement = "worker is ready"

    def ready(self):
        eventually(self.announced, 180)
        return self

    def has(self, session_id):
        """Whether its sandboxes include the session's, by the lease."""
        return self.worker_id() in holders(self.settings["database_url"], session_id)

    def worker_id(self):
        return self.log.rpartition("worker is ready as ")[2][:32]


def holders(url, session_id):
    return [
        row[0] for row in query(url, f"SELECT worker_id FROM sessions WHERE id = '{session_id}'")
    ]


class Cluster(Server):
    """Stands in for a `Server`: a gateway, with a worker and engines that are its alone."""

    def __init__(self, directory, *arguments, **settings):
        super().__init__(directory, *arguments, **settings)
        (directory / "worker").mkdir()
        self.worker = Worker(directory / "worker", *arguments)
        self.engines = []
        self.settings |= {"blob_url": f"file://{directory}/blobs", "cluster__publish_image": False}

    @property
    def log(self):
        return super().log + self.worker.log

    def start_engines(self):
        postgres, redis = self.engines = [Postgres().launch(), Redis().launch()]
        self.settings["database_url"] = postgres.ready().new_database()
        self.settings["redis_url"] = redis.ready().url()

    def launch(self, **settings):
        if not self.engines:
            self.start_engines()
        super().launch(**settings)
        self.worker.launch(**self.settings)
        return self

    def ready(self):
        self.worker.ready()
        super().ready()
        eventually(lambda: self.client.get("/healthz").is_success)
        return self

    def stop(self, how=signal.SIGTERM):
        with contextlib.ExitStack() as stack:
            for engine in self.engines:
                stack.callback(engine.close)
            self.engines = []
            codes = self.worker.stop(how), super().stop(how)
        return codes[0] or codes[1]

    def blobs(self):
        return set(self.data.parent.glob("blobs/*/*"))

    def spools(self):
        return [*self.data.glob("upload-*")]

    def cgroup(self):
        return self.worker.cgroup()


class Fleet(contextlib.ExitStack):
    """Two gateways and two workers on S3. Cells can call a witness, which forgets nothing."""

    def __init__(self, directory, **settings):
        super().__init__()
        self.directory = directory
        self.settings = settings

    def start(self):
        self.postgres, self.redis, self.s3 = engines = Postgres(), Redis(), Seaweed()
        for engine in engines:
            self.callback(engine.close)
            engine.launch()
        self.witness = self.enter_context(sites.serving())
        profile = self.directory / "profiles/witnessed"
        profile.mkdir(parents=True)
        hosts = json.dumps([self.witness.authority])
        access = f"[network]\nhosts = {hosts}\nprivate_ranges = ['{sites.ADDRESS}']\n"
        (profile / "access.toml").write_text(access)
        self.settings |= {
            "database_url": self.postgres.ready().new_database(),
            "redis_url": self.redis.ready().url(),
            "blob_url": self.s3.ready().url(),
            "jail_profiles": profile.parent,
            "jail_profile": profile.name,
            "cluster__lease_s": 6,
            "cluster__publish_image": False,
            "pool__templates": False,
        }
        # A gateway needs none of what `setup` installs.
        bare = {"home": self.directory / "nothing-here"}
        self.gateways = [self.member(Server, f"gateway-{n}", **bare) for n in (1, 2)]
        self.workers = [self.member(Worker, f"worker-{n}") for n in (1, 2)]
        return self.heal()

    def member(self, kind, name, **settings):
        (self.directory / name).mkdir()
        member = kind(self.directory / name, **self.settings | settings)
        self.callback(member.stop, signal.SIGKILL)
        return member

    def heal(self):
        """Starts whichever is not running."""
        members = *self.gateways, *self.workers
        down = [m for m in members if m.process is None or m.process.poll() is not None]
        for member in [member.launch() for member in down]:
            member.ready()
        # A paused worker that was taken for dead comes back under another name.
        eventually(lambda: {(w.worker_id(),) for w in self.workers} == set(self.roll()), 90)
        return self

    def roll(self):
        return self.query("SELECT id FROM workers")

    def query(self, statement):
        return query(self.settings["database_url"], statement)

    def holder(self, session):
        [worker] = [worker for worker in self.workers if worker.has(session.id)]
        return worker

    def telling(self, word):
        """Code that tells the witness."""
        return f"__import__('urllib.request').request.urlopen('{self.witness.url}/{word}').read()"

    def heard(self):
        return [path[1:] for path, _ in self.witness.requests]


@contextlib.contextmanager
def paused(member):
    member.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        member.process.send_signal(signal.SIGCONT)
