"""A mock JSON server on loopback, in a thread of the test."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def serve_json(handle_request, tls=None, port=0):
    """Yield the port. `handle_request(request)` returns a status and a body, or None to send nothing."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if response := handle_request(self):
                body = json.dumps(response[1]).encode()
                with contextlib.suppress(OSError):
                    self.send_response(response[0])
                    self.send_header("Content-Type", "application/json")
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
