"""Opens a page in headless Chromium."""

import contextlib
import json
import os
import re
import select
import subprocess
import tempfile
import time
from html.parser import HTMLParser
from pathlib import Path

from support.builds import tool

TIME_LIMIT = 300


class Rendered(HTMLParser):
    """The page after its scripts have run: its tags, and the texts that a reader sees."""

    def __init__(self, dom):
        super().__init__()
        self.tags, self.texts, self.drawn_charts, self._hidden = [], [], 0, False
        self.feed(dom)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.drawn_charts += "cartesianlayer" in (dict(attrs).get("class") or "")
        self._hidden = tag in ("script", "style")

    def handle_data(self, data):
        if data.strip() and not self._hidden:
            self.texts.append(data.strip())


def _chromium(folder, hosts="MAP * ~NOTFOUND"):
    command = [tool("chromium", "chromium"), "--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={folder}"]
    return [*command, "--disable-background-networking", f"--host-resolver-rules={hosts}", "--enable-logging=stderr"]


def open_page(path):
    """Fails if the page logs anything, which a script's error and a blocked request both do, or asks for a URL."""
    with tempfile.TemporaryDirectory() as folder:
        net_log = Path(folder) / "net.json"
        command = [*_chromium(folder), "--dump-dom", f"--log-net-log={net_log}", Path(path).absolute().as_uri()]
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIME_LIMIT)
        assert result.returncode == 0, result.stderr
        requests = [event.get("params", {}) for event in json.loads(net_log.read_text())["events"]]
    # The browser's own requests have no origin at all. Those of a file have the origin "null".
    urls = [request["url"] for request in requests if request.get("initiator") == "null"]
    complaints = [*re.findall(r"CONSOLE.*", result.stderr), *(f"requested {url}" for url in urls)]
    assert not complaints, complaints
    return Rendered(result.stdout)


class Tab:
    """A page that stays open, driven by the DevTools protocol, whose messages end with a zero byte."""

    def __init__(self, process, url):
        self._process, self._unread, self._count, self._session = process, b"", 0, {}
        target = self.call("Target.createTarget", url=url)
        self._session = self.call("Target.attachToTarget", **target, flatten=True)

    def call(self, method, **parameters):
        self._count += 1
        request = {"id": self._count, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (reply := self._next_message()).get("id") != self._count:
            pass
        assert "error" not in reply and "exceptionDetails" not in reply["result"], reply
        return reply["result"]

    def _next_message(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], TIME_LIMIT)[0], "Chromium does not answer"
            more = os.read(self._process.stdout.fileno(), 1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def evaluate(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        return result["result"].get("value")

    def wait_for(self, condition):
        deadline = time.monotonic() + TIME_LIMIT
        while not self.evaluate(condition):
            assert time.monotonic() < deadline, f"never {condition}: {self.evaluate('document.body.innerText')}"
            time.sleep(0.1)

    def choose_file(self, selector, path):
        found = self.call("Runtime.evaluate", expression=f"document.querySelector({selector!r})")
        self.call("DOM.setFileInputFiles", files=[str(path)], objectId=found["result"]["objectId"])


@contextlib.contextmanager
def open_tab(url, flags=()):
    """For a page of a server on this machine. Fails if the page logs anything."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, tempfile.TemporaryFile() as log:
        command = [*_chromium(folder, "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), "--remote-debugging-pipe", *flags]
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", *command, "about:blank"]
        with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as process:
            try:
                yield Tab(process, url)
            finally:
                process.terminate()
        log.seek(0)
        assert not re.findall(rb"CONSOLE.*", log.read())
