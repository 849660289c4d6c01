"""An OTLP collector that decodes with OpenTelemetry's own definitions."""

import gzip
import http.server
import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from devtools.cluster.site import Request
from devtools.mocks.listener import Listener
from harness.commands import eventually

PROTOBUF = {"Content-Type": "application/x-protobuf"}
TAKEN = (200, PROTOBUF, b"")
TRACE_CONTEXT = "opentelemetry.io/trace-context"


def value_of(any_value):
    return getattr(any_value, any_value.WhichOneof("value"))


def attributes_of(message):
    pairs = {each.key: value_of(each.value) for each in message.attributes}
    assert len(pairs) == len(message.attributes)
    return pairs


def decode(request):
    """Gives (resource, scope, item) for each log record or span."""
    assert request.method == "POST"
    assert request.headers["Content-Type"] == PROTOBUF["Content-Type"]
    assert request.headers["Content-Encoding"] == "gzip"
    logs = request.target.endswith("/v1/logs")
    assert logs or request.target.endswith("/v1/traces")
    kind = ExportLogsServiceRequest if logs else ExportTraceServiceRequest
    message = kind.FromString(gzip.decompress(request.body))
    size = message.ByteSize()
    message.DiscardUnknownFields()
    assert message.ByteSize() == size, "it has fields that OTLP does not define"
    return [
        (attributes_of(group.resource), scoped.scope.name, item)
        for group in (message.resource_logs if logs else message.resource_spans)
        for scoped in (group.scope_logs if logs else group.scope_spans)
        for item in (scoped.log_records if logs else scoped.spans)
    ]


@dataclass
class Log:
    resource: dict
    scope: str
    raw: object

    def __post_init__(self):
        self.attributes, self.body = attributes_of(self.raw), value_of(self.raw.body)

    @property
    def record(self):
        return json.loads(self.body)


@dataclass
class Span:
    resource: dict
    scope: str
    raw: object

    def __post_init__(self):
        raw = self.raw
        self.name, self.attributes = raw.name, attributes_of(raw)
        self.trace, self.id = raw.trace_id.hex(), raw.span_id.hex()
        self.parent = raw.parent_span_id.hex()
        self.began, self.ended = raw.start_time_unix_nano, raw.end_time_unix_nano
        self.error = raw.status.message if raw.status.code == raw.status.STATUS_CODE_ERROR else None
        assert (len(self.trace), len(self.id)) == (32, 16) and self.began <= self.ended

    def __repr__(self):
        return f"<{self.name} {self.began // 1000}+{(self.ended - self.began) // 1000} us>"


class Trace(list):
    """A root and all beneath it, each span of which has been seen to lie within its parent."""

    def __init__(self, root, spans):
        super().__init__([root])
        for parent in self:
            children = [each for each in spans if each.parent == parent.id]
            for child in children:
                assert child.trace == root.trace
                assert parent.began <= child.began and child.ended <= parent.ended, (parent, child)
            self += children
        assert len({each.id for each in self}) == len(self)
        self.root = root

    def named(self, name):
        return [each for each in self if each.name == name]

    def one(self, name):
        (span,) = self.named(name)
        return span

    def under(self, parent):
        children = [each for each in self if each.parent == parent.id]
        return [each.name for each in sorted(children, key=lambda each: each.began)]


class Collector:
    """An app for `Site.serve`. A test can replace `answer`, which gets the decoded items."""

    def __init__(self):
        self.answer = lambda items: TAKEN
        self.requests, self.logs, self.spans, self.faults = [], [], [], []

    def __call__(self, request):
        try:
            logs = request.target.endswith("/v1/logs")
            items = [(Log if logs else Span)(*each) for each in decode(request)]
        except Exception as fault:
            self.faults.append(repr(fault))
            return 400, {}, b""
        self.requests.append(request)
        reply = self.answer(items)
        if reply[0] == 200 and reply[1].get("Content-Type") != "text/html":
            (self.logs if logs else self.spans).extend(items)
        return reply

    def trace(self, name, timeout=60, **attributes):
        """Waits for the span of that name, with attributes such as sunaba_start_kind="fork"."""
        __tracebackhide__ = True
        wanted = {key.replace("_", "."): value for key, value in attributes.items()}.items()

        def root():
            return [s for s in self.spans if s.name == name and wanted <= s.attributes.items()]

        (found,) = eventually(root, f"{name} with {attributes}", timeout, pause=0.05)
        return Trace(found, self.spans)


class Server:
    """Serves an app on loopback. Once stopped, it refuses connections until it is started again."""

    def __init__(self, app, tls=None, inside=lambda function: function()):
        self.app, self.tls, self.inside = app, tls, inside
        self.listener, self.connections = None, []
        # This keeps the port while nothing listens on it.
        self.place = inside(socket.socket)
        self.place.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.place.bind(("127.0.0.1", 0))
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.place.getsockname()[1]}"
        self.start()

    def start(self):
        server = self

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def setup(self):
                if server.tls:
                    self.request = server.tls.wrap_socket(self.request, server_side=True)
                server.connections.append(self.request)
                super().setup()

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                request = Request("", "POST", self.path, self.headers, body, bool(server.tls))
                status, headers, body = server.app(request)
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self.listener = self.inside(lambda: Listener(self.place.getsockname(), Handler))
        threading.Thread(target=self.listener.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        if self.listener:
            self.listener.shutdown()
            self.listener.server_close()
            self.listener = None
        while self.connections:
            with suppress(OSError):
                self.connections.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self.stop()
        self.place.close()
