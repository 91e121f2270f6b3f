"""An interface engine and a web server, on loopback. Each keeps what it takes, and is down outside `with`."""

import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import hl7

from peers import free_port


class _Receiver:
    def __init__(self, tls=None):
        self.port, self.tried, self.received, self._tls = free_port(), [], [], tls

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), self.Handler)
        self._server.owner = self
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()


class Engine(_Receiver):
    """`answer` gives a message's acknowledgement, or None to hang up."""

    def answer(self, message):
        return message.create_ack("AA")

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            owner, frame = self.server.owner, b""
            while not frame.endswith(b"\x1c\r"):
                if not (part := self.request.recv(1 << 16)):
                    return
                frame += part
            owner.tried.append(message := hl7.parse(frame[1:-2].decode()))
            if (answer := owner.answer(message)) is not None:
                if f"MSA|AA|{message['MSH.F10']}" in str(answer):
                    owner.received.append(message)
                for piece in (b"\x0b", str(answer).encode(), b"\x1c", b"\r"):
                    self.request.sendall(piece)


class Post(NamedTuple):
    path: str
    headers: object
    body: bytes


class WebServer(_Receiver):
    """`answer` gives a post's status and body."""

    def answer(self, post):
        return 200, b"{}"

    def url(self, path="/hook"):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}{path}"

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            owner, length = self.server.owner, int(self.headers["Content-Length"])
            if len(body := self.rfile.read(length)) < length:
                return
            owner.tried.append(post := Post(self.path, self.headers, body))
            status, answer = owner.answer(post)
            if status == 200:
                owner.received.append(post)
            self.send_response(status)
            self.send_header("Location", owner.url("/elsewhere"))
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *arguments):
            pass
