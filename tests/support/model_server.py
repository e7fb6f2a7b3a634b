"""An OpenAI-compatible server on loopback whose replies, and faults, a function decides."""

import json
import math
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Says:
    content: str | None = None
    calls: list = field(default_factory=list)  # (name, arguments) or (name, arguments, id)
    reasoning: str | None = None
    finish: str | None = None
    tokens: int = 20
    prompt_tokens: int | None = None
    cached_tokens: int = 0
    delay: float = 0
    then: str = "finish"  # or "hang", "drop", "babble", "heartbeat" or "linger"


@dataclass
class Raw:
    status: int
    body: str | bytes | Iterable[str]  # pieces are sent as they come, and may never end
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)


@dataclass
class Asked:
    body: dict
    headers: dict
    began: float
    ended: float | None = None

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def role(self):
        first = self.messages[0].get("content") or ""
        return "user" if "<scenario>" in first else "judge" if "expectedOutcome" in first else "agent"

    @property
    def turn(self):
        """How many replies this role has given. tau2 scripts the agent's greeting."""
        greeted = len(self.messages) > 1 and self.messages[1]["role"] == "assistant"
        return sum(message["role"] == "assistant" for message in self.messages) - greeted


class ModelServer:
    def __init__(self, respond, pages=None, port=0):
        self.respond, self.pages, self.requests = respond, pages or {}, []
        self.posted = None  # the last body that was sent to one of the pages
        self.closing, self._connections = threading.Event(), set()
        self._http = _Http(("127.0.0.1", port), _Handler)
        self._http.model = self
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()

    def asked(self, role):
        return [request for request in self.requests if request.role == role]

    def serve(self, connection):
        """Answers on a connection that something else accepted."""
        self._http.finish_request(connection, None)

    def close(self):
        if not self.closing.is_set():
            self.closing.set()
            self._http.shutdown()
            self._http.server_close()
            for connection in list(self._connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


class _Http(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        """A client that was killed is no news."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.model._connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.model._connections.discard(self.connection)

    def log_message(self, *_):
        pass

    def do_GET(self):
        page = {"/v1/models": {"data": []}, **self.server.model.pages}.get(self.path)
        page = page() if callable(page) else page
        self._send(page if isinstance(page, Raw) else Raw(404, "{}") if page is None else Raw(200, json.dumps(page)))

    def do_POST(self):
        began, text = time.monotonic(), self.rfile.read(int(self.headers["Content-Length"]))
        if not self.path.endswith("/chat/completions"):
            self.server.model.posted = json.loads(text)
            return self.do_GET()
        model, asked = self.server.model, Asked(json.loads(text), dict(self.headers), began)
        model.requests.append(asked)
        reply = model.respond(asked)
        reply = Says(reply) if isinstance(reply, str) else reply
        if isinstance(reply, Raw):
            self._send(reply)
        else:
            time.sleep(reply.delay)
            (self._stream if asked.body.get("stream") else self._answer)(asked, reply, len(text) // 4)
        asked.ended = time.monotonic()
        return None

    def _send(self, raw):
        headers = {"Content-Type": raw.content_type, **raw.headers}
        head = f"HTTP/1.1 {raw.status} -\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        if isinstance(raw.body, str | bytes):
            body = raw.body.encode() if isinstance(raw.body, str) else raw.body
            self.wfile.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            return
        self.close_connection = True
        self.wfile.write(f"{head}Connection: close\r\n\r\n".encode())
        for piece in raw.body:
            self.wfile.write(piece.encode())

    def _answer(self, asked, reply, prompt_tokens):
        message = {"role": "assistant", "content": reply.content, "tool_calls": _calls(asked, reply) or None}
        choice = {"index": 0, "message": message, "finish_reason": _finish(reply)}
        whole = {"id": "1", "object": "chat.completion", "created": 1, "model": "test", "choices": [choice]}
        self._send(Raw(200, json.dumps(whole | _counts(reply, prompt_tokens))))

    def _stream(self, asked, reply, prompt_tokens):
        deltas = [{"reasoning_content": reply.reasoning}] if reply.reasoning else []
        text = reply.content or ""
        deltas += [{"content": part} for part in (text[: len(text) // 2], text[len(text) // 2 :]) if part]
        deltas += [{"tool_calls": [{"index": index, **call}]} for index, call in enumerate(_calls(asked, reply))]
        events = "".join(_event({"choices": [{"delta": delta}]}) for delta in deltas)
        if reply.then in ("finish", "linger"):
            last = {"choices": [{"delta": {}, "finish_reason": _finish(reply)}], **_counts(reply, prompt_tokens)}
            events += f"{_event(last)}data: [DONE]\n\n"
        if reply.then == "finish":
            return self._send(Raw(200, events, "text/event-stream"))
        self.close_connection = True
        self.wfile.write(f"HTTP/1.1 200 -\r\nContent-Type: text/event-stream\r\n\r\n{events}".encode())
        pause, delta = {"babble": (0.001, {"content": "and "}), "heartbeat": (0.1, {})}.get(reply.then, (600, {}))
        while reply.then != "drop" and not self.server.model.closing.wait(pause):
            self.wfile.write(_event({"choices": [{"delta": delta}]}).encode())
        return None


def _event(data):
    return f"data: {json.dumps(data)}\n\n"


def _finish(reply):
    return reply.finish or ("tool_calls" if reply.calls else "stop")


def _calls(asked, reply):
    return [
        {
            "id": given[0] if given else f"id{len(asked.messages)}x{index}",
            "type": "function",
            "function": {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)},
        }
        for index, (name, arguments, *given) in enumerate(reply.calls)
    ]


def _counts(reply, prompt_tokens):
    prompt = reply.prompt_tokens or prompt_tokens
    usage = {"prompt_tokens": prompt, "completion_tokens": reply.tokens, "total_tokens": prompt + reply.tokens}
    timings = {"cache_n": reply.cached_tokens, "prompt_n": prompt - reply.cached_tokens, "prompt_ms": 1}
    return {"usage": usage, "timings": timings | {"predicted_n": reply.tokens, "predicted_ms": 1 + reply.delay * 1000}}


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def calling(index, call_id, name, arguments):
    return delta(tool_calls=[{"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}])


def token(text, alternatives, key="content", finish=None):
    """A chunk of one token, with the probabilities of the likeliest in its place."""
    top = [{"token": each, "logprob": math.log(chance) if chance else -9999.0} for each, chance in alternatives.items()]
    chunk = delta(finish, **{key: text})
    chunk["choices"][0]["logprobs"] = {"content": [{"token": text, "logprob": -0.1, "top_logprobs": top}]}
    return chunk


def yes_with(chance):
    return events(token("Yes" if chance > 0.5 else "No", {"Yes": chance, "No": 1 - chance}, finish="stop"))


def events(*chunks):
    """A stream of exactly these chunks."""
    return Raw(200, "".join(map(_event, chunks)) + "data: [DONE]\n\n", "text/event-stream")
