"""An HTTP server on the loopback interface, which stands in for a package index or a model hub."""

import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer


@contextmanager
def serve_http(handler_type):
    """Serve requests with `handler_type` in a thread, and yield the base URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler_type) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
