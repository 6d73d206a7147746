"""Opens a page in headless Chromium."""

import json
import re
import subprocess
import tempfile
from html.parser import HTMLParser
from pathlib import Path

from support.builds import tool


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


def open_page(path):
    """Fails if the page logs anything, which a script's error and a blocked request both do, or asks for a URL."""
    with tempfile.TemporaryDirectory() as folder:
        net_log = Path(folder) / "net.json"
        command = [tool("chromium", "chromium"), "--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"]
        command += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        command += ["--enable-logging=stderr", f"--user-data-dir={folder}", f"--log-net-log={net_log}"]
        result = subprocess.run([*command, Path(path).absolute().as_uri()], capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr
        requests = [event.get("params", {}) for event in json.loads(net_log.read_text())["events"]]
    # The browser's own requests have no origin at all. Those of a file have the origin "null".
    urls = [request["url"] for request in requests if request.get("initiator") == "null"]
    complaints = [*re.findall(r"CONSOLE.*", result.stderr), *(f"requested {url}" for url in urls)]
    assert not complaints, complaints
    return Rendered(result.stdout)
