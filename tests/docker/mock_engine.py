"""As much of Docker's HTTP API as a run uses, on a Unix socket. No container ever runs."""

import json
import re
import struct
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer

INFO = {
    "OperatingSystem": "Debian GNU/Linux 12 (bookworm)",
    "ServerVersion": "28.2.2",
    "DockerRootDir": "/var/lib/docker",
    "SecurityOptions": ["name=seccomp,profile=builtin"],
    "CgroupVersion": "2",
    "CpuCfsQuota": True,
    "MemoryLimit": True,
    "NCPU": 2,
    "MemTotal": 4 * 10**9,
}


@dataclass
class Engine:
    info: dict = field(default_factory=dict)
    build: list | None = None
    """The messages of a build. Without them, the image is there already."""
    refusals: dict = field(default_factory=dict)
    """For a request's last word, the error that answers it."""
    last_words: bytes = b""
    """What each container prints before it dies."""
    created: list = field(default_factory=list)
    started: dict = field(default_factory=dict)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        engine = self.server.engine
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        words = re.sub(r"^/v[\d.]+|\?.*", "", self.path).strip("/").split("/")
        if words[-1] in engine.refusals:
            return self.reply({"message": engine.refusals[words[-1]]}, 500)
        match words:
            case ["version"]:
                self.reply({"ApiVersion": "1.48"})
            case ["info"]:
                self.reply(INFO | engine.info)
            case ["images", "json"]:
                self.reply([] if engine.build is not None else [{"Id": "sha256:1"}])
            case ["build"]:
                self.stream(engine.build)
            case ["containers", "json"]:
                self.reply([])
            case ["containers", "create"]:
                engine.created.append(json.loads(body))
                name = engine.created[-1]["Hostname"]
                engine.started[name] = threading.Event()
                self.reply({"Id": name}, 201)
            case ["containers", name, "json"] if not engine.started[name].is_set():
                self.reply({"Id": name, "Name": f"/{name}", "Config": {"Tty": False}})
            case ["containers", name, "attach"]:
                self.send_response(101)
                self.end_headers()
                engine.started[name].wait(5)
                if said := engine.last_words:
                    self.wfile.write(struct.pack(">BxxxI", 2, len(said)) + said)
                self.close_connection = True
            case ["containers", name, "start"]:
                engine.started[name].set()
                self.reply({})
            case _:
                self.reply({"message": "not found"}, 404)

    do_GET = do_POST = do_DELETE = answer

    def reply(self, value, status=200):
        text = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def stream(self, messages):
        """None among them breaks the connection off."""
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.close_connection = True
        for message in messages:
            if message is None:
                return
            text = json.dumps(message).encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(text), text))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


@contextmanager
def serving(path, engine):
    with ThreadingUnixStreamServer(str(path), Handler) as server:
        server.engine, server.daemon_threads = engine, True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"unix://{path}"
        finally:
            server.shutdown()
