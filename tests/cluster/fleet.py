"""Gateways and workers, as real processes."""

import contextlib
import signal

from tests.cluster.engines import Postgres, Redis, query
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

    def launch(self, **settings):
        if not self.engines:
            postgres, redis = self.engines = [Postgres().launch(), Redis().launch()]
            self.settings["database_url"] = postgres.ready().new_database()
            self.settings["redis_url"] = redis.ready().url()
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

    def cgroup(self):
        return self.worker.cgroup()
