"""Real Git repositories for jobs to check out, on disk and behind a login on loopback."""

import base64
import functools
import subprocess
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Repository:
    def __init__(self, root):
        self.root, self.url = root, root.as_uri()
        root.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        line = ["git", *author, *arguments]
        return subprocess.run(line, cwd=self.root, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, files, branch="main"):
        """A file whose text is None is removed. Another branch than main starts from main. Gives the hash."""
        if branch != "main":
            self.git("checkout", "-q", "-B", branch, "main")
        for name, text in files.items():
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", f"Change {', '.join(files)}"[:70])
        commit = self.git("rev-parse", "HEAD")
        self.git("checkout", "-q", "main")
        return commit

    @contextmanager
    def served(self, login):
        """Over Git's plain HTTP protocol, to whoever sends `user:password`. Gives the host and the port."""
        self.git("update-server-info")

        class Handler(SimpleHTTPRequestHandler):
            def do_GET(self):
                if self.headers["Authorization"] == f"Basic {base64.b64encode(login.encode()).decode()}":
                    return super().do_GET()
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="git"')
                self.end_headers()

            def log_message(self, *arguments):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=self.root)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield f"127.0.0.1:{server.server_port}"
            server.shutdown()
