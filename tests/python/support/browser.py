"""Headless Chromium, driven through the DevTools protocol on a pipe."""

import base64
import itertools
import json
import subprocess
import time
from contextlib import contextmanager

FLAGS = """--headless --no-sandbox --disable-gpu --disable-dev-shm-usage --no-proxy-server
    --disable-background-networking --disable-component-update --remote-debugging-pipe"""
# The page is served by address, so no name needs to be looked up.
NO_NAMES = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


class Page:
    def __init__(self, process, url):
        self._process, self._numbers, self._session = process, itertools.count(), {}
        target = self.send("Target.createTarget", url=url)
        self._session = self.send("Target.attachToTarget", flatten=True, **target)

    def send(self, method, **parameters):
        request = {"id": next(self._numbers), "method": method, "params": parameters}
        self._process.stdin.write(json.dumps(request | self._session).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._receive()).get("id") != request["id"]:
            pass
        return answer.get("result", answer)

    def _receive(self):
        pieces = iter(lambda: self._process.stdout.read(1) or b"\0", b"\0")
        return json.loads(b"".join(pieces))

    def evaluate(self, expression):
        answer = self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        return answer.get("result", {}).get("value")

    def wait_for(self, expression):
        deadline = time.monotonic() + 120
        while not (value := self.evaluate(expression)):
            assert time.monotonic() < deadline, self.evaluate("document.body.innerText")
            time.sleep(0.1)
        return value

    def screenshot(self):
        answer = self.send("Page.captureScreenshot", captureBeyondViewport=True)
        return base64.b64decode(answer["data"])


@contextmanager
def open_page(url, profile):
    chromium = ["chromium", *FLAGS.split(), NO_NAMES, f"--user-data-dir={profile}"]
    # Chromium reads descriptor 3, and writes to 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", *chromium]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Page(process, url)
        finally:
            process.terminate()
