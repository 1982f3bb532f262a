"""The server's Prometheus metrics."""

import time
from collections.abc import Collection

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hubel.deploy.middleware import get_route_path


class ServerMetrics:
    """The metrics of one app, in a registry of their own."""

    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.request_count = Counter(
            "hubel_requests", "Completed requests.", ["path", "status"], registry=registry
        )
        self.request_seconds = Histogram(
            "hubel_request_seconds", "Request latency.", ["path"], registry=registry
        )
        self.input_count = Counter(
            "hubel_inputs",
            "Inputs by kind: familiar, unfamiliar (out of distribution) or unreadable.",
            ["kind"],
            registry=registry,
        )
        self.batch_size = Histogram(
            "hubel_batch_size",
            "Inputs per batch.",
            buckets=[2**power for power in range(9)],
            registry=registry,
        )
        self.queue_size = Gauge("hubel_waiting", "Inputs in the queue.", registry=registry)


class MetricsMiddleware:
    """Records each request. A path outside `paths` is `other`, so clients cannot add series."""

    def __init__(self, app: ASGIApp, metrics: ServerMetrics, paths: Collection[str]) -> None:
        self.app = app
        self.metrics = metrics
        self.paths = paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the request on, and record its status and latency."""
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start_time = time.perf_counter()
        path = get_route_path(scope) if get_route_path(scope) in self.paths else "other"
        status_code = 500

        async def send_and_record_status(message: Message) -> None:
            nonlocal status_code
            status_code = message.get("status", status_code)
            await send(message)

        try:
            await self.app(scope, receive, send_and_record_status)
        finally:
            self.metrics.request_count.labels(path, status_code).inc()
            self.metrics.request_seconds.labels(path).observe(time.perf_counter() - start_time)
