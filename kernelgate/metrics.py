"""Prometheus metrics. Each process counts its own, and no label names a key or a session."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

KILLS = ("timeout", "out_of_memory")
"""The statuses of code that a limit stopped."""
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


def _counter(name: str, about: str, *labels: str) -> Counter:
    return Counter(name, about, labels, namespace="kernelgate", registry=REGISTRY)


def _gauge(name: str, about: str, *labels: str) -> Gauge:
    return Gauge(name, about, labels, namespace="kernelgate", registry=REGISTRY)


def _seconds(name: str, about: str, *labels: str) -> Histogram:
    return Histogram(name, about, labels, "kernelgate", registry=REGISTRY, buckets=_SECONDS)


request_seconds = _seconds("request_seconds", "HTTP latency", "method", "route", "status")
execution_seconds = _seconds("execution_seconds", "How long code ran", "kind", "status")
queue_seconds = _seconds("queue_seconds", "From a cell's arrival until it began")
checkpoint_seconds = _seconds("checkpoint_seconds", "Taking and storing one", "outcome")
checkpoint_bytes = _counter("checkpoint_bytes", "What checkpoints added to the store")
kills = _counter("kills", "Cells and runs that a limit stopped", "reason")
flags = _counter("flags", "Signs of abuse", "reason")
queue_depth = _gauge("queue_depth", "Cells and runs that have not begun")
sandboxes = _gauge("sandboxes", "Running sandboxes, warm ones too")
pool_warm = _gauge("pool_warm", "Sandboxes that wait in a warm pool", "pool")
workers = _gauge("workers", "Live workers")

for _reason in KILLS:
    kills.labels(_reason)


def show(queued: int, running: int, warm: Mapping[str, int], live_workers: int) -> None:
    """Sets the gauges."""
    queue_depth.set(queued)
    sandboxes.set(running)
    workers.set(live_workers)
    pool_warm.clear()
    for pool, count in warm.items():
        pool_warm.labels(pool).set(count)


def ended(kind: str, status: str, duration_ms: int) -> None:
    """Counts a cell or a run that has ended."""
    execution_seconds.labels(kind, status).observe(duration_ms / 1000)
    if status in KILLS:
        kills.labels(status).inc()
