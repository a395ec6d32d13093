"""A web server for a session to run, and a client for its URL that has no key."""

import httpx
from websockets.sync.client import connect

PORT = 8000
SOCKET_PORT = 8001

SOURCE = r"""
import contextlib, hashlib, json, socket, threading, urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

pages, counts, go_on = {}, {"requests": 0, "flooded": 0}, threading.Event()

class Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.serve
        raise AttributeError(name)

    def log_message(self, *_):
        pass

    def pieces(self):
        if "Transfer-Encoding" in self.headers:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            yield self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def begin(self, status=200, headers=()):
        self.send_response(status)
        for pair in headers:
            self.send_header(*pair)
        self.end_headers()

    def serve(self):
        counts["requests"] += 1
        path, _, query = self.path.partition("?")
        given = urllib.parse.parse_qsl(query)
        if path in pages:
            self.begin(200, pages[path][1].items())
            self.wfile.write(pages[path][0].encode())
        elif path == "/raw":
            self.wfile.write(urllib.parse.unquote_to_bytes(query))
        elif path == "/headers":
            self.begin(302 if "Location" in dict(given) else 200, given)
        elif path == "/events":
            self.begin(200, [("Content-Type", "text/event-stream")])
            self.wfile.write(b"data: first\n\n")
            go_on.wait()
            self.wfile.write(b"data: second\n\n")
        elif path == "/flood":
            self.begin()
            with contextlib.suppress(OSError):
                for _ in range(int(query)):
                    self.wfile.write(bytes(1 << 20))
                    counts["flooded"] += 1
        elif path == "/mirror":
            self.begin()
            for piece in self.pieces():
                self.wfile.write(piece)
        else:
            seen = {"method": self.command, "target": self.requestline.split()[1]}
            seen["headers"] = {name.lower(): value for name, value in self.headers.items()}
            seen["body"] = hashlib.sha256(b"".join(self.pieces())).hexdigest()
            body = json.dumps(seen).encode()
            self.begin(200, [("Content-Length", len(body))])
            self.wfile.write(body * (self.command != "HEAD"))
        self.close_connection = True

def serve(address, port):
    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        request_queue_size = 128
    threading.Thread(target=Server((address, port), Site).serve_forever, args=[None], daemon=True).start()

def serve_sockets(port):
    import asyncio, tornado.web, tornado.websocket

    class Echo(tornado.websocket.WebSocketHandler):
        def select_subprotocol(self, offered):
            return offered[-1] if offered else None

        def on_message(self, message):
            if message == "bye":
                self.close(4000, "as you wish")
            else:
                self.write_message(message, binary=isinstance(message, bytes))

    async def main():
        tornado.web.Application([("/echo", Echo)]).listen(port, "127.0.0.1")
        listening.set()
        await asyncio.Event().wait()

    listening = threading.Event()
    threading.Thread(target=asyncio.run, args=[main()], daemon=True).start()
    listening.wait()

serve("127.0.0.1", 8000)
serve_sockets(8001)
"""


def start(client, **options):
    session = client.session(**options)
    session.value(SOURCE)
    return session


def url_of(session, port=PORT, **options):
    return session.do("ports", port=port, **options)["url"]


def visitor():
    return httpx.Client(timeout=120, trust_env=False)


def echo_socket(session, **options):
    url = url_of(session, SOCKET_PORT).replace("http", "ws", 1)
    return connect(f"{url}echo", proxy=None, max_size=None, open_timeout=120, **options)


def echoes(socket, message="hello"):
    socket.send(message)
    return socket.recv(120) == message
