"""A Hugging Face of one repository, and a SOCKS proxy, both on loopback."""

import hashlib
import json
import select
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler, ThreadingTCPServer

COMMIT = "c" * 40


@contextmanager
def serving(server):
    server.daemon_threads = True
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


class Hub(ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), _HubHandler)
        self.files, self.url = files, f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.downloads = []  # each file's name, and the first byte asked for
        self.stall_at = None  # the byte at which a download hangs


class _HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        files, known = self.server.files, "us/big" in self.path
        self.name = self.path.partition(f"/resolve/{COMMIT}/")[2]
        self.start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        tree = [{"type": "file", "path": path, "size": len(data), "oid": "0"} for path, data in files.items()]
        listing = tree if "/tree/" in self.path else {"id": "us/big", "sha": COMMIT}
        body = files.get(self.name) or json.dumps(listing).encode()
        self.send_response(404 if not known else 206 if self.start else 200)
        headers = {"Content-Length": len(body) - self.start, "X-Repo-Commit": COMMIT}
        headers |= {"ETag": hashlib.sha256(body).hexdigest()} if known else {"X-Error-Code": "RepoNotFound"}
        headers |= {"Content-Range": f"bytes {self.start}-{len(body) - 1}/{len(body)}"} if self.start else {}
        for key, value in headers.items():
            self.send_header(key, value)
        self.end_headers()
        return body

    def do_GET(self):
        body, stall_at = self.do_HEAD(), self.server.stall_at
        if self.name:
            self.server.downloads.append((self.name, self.start))
        with suppress(OSError):
            self.wfile.write(body[self.start : stall_at])
            if stall_at and stall_at < len(body):
                self.rfile.read(1)  # until the client has gone

    def log_message(self, *_):
        pass


class SocksProxy(ThreadingTCPServer):
    """It leads to one port of this machine, whatever it is asked for."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _SocksHandler)
        self.port, self.connections = port, 0
        self.url = f"socks5://127.0.0.1:{self.server_address[1]}"


class _SocksHandler(StreamRequestHandler):
    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        self.rfile.read(10)  # a request for an IPv4 address
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        self.server.connections += 1
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.port)) as target:
            other = {target: self.connection, self.connection: target}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(2**16):
                other[source].sendall(data)
