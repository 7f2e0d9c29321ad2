"""Chromium driven through its DevTools pipe, which needs no port and no further package."""

import json
import os
import select
import subprocess
from contextlib import contextmanager
from itertools import count

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe"
)
PATIENCE_S = 120


class Tab:
    def __init__(self, commands, answers):
        self.commands, self.answers, self.buffer, self.numbers = commands, answers, b"", count(1)
        self.events, self.session = [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.buffer:
            assert select.select([self.answers], [], [], PATIENCE_S)[0], "Chromium does not answer"
            data = os.read(self.answers, 1 << 20)
            assert data, "Chromium has ended"
            self.buffer += data
        text, _, self.buffer = self.buffer.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        number = next(self.numbers)
        self.commands.write(
            json.dumps({"id": number, "method": method, "params": params, **self.session}).encode() + b"\0"
        )
        self.commands.flush()
        while (answer := self.receive()).get("id") != number:
            pass
        return answer["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, url, width=1200):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False)
        self.events.clear()
        self.call("Page.navigate", url=url)
        while not self.seen("Page.loadEventFired"):
            assert not self.seen("Page.javascriptDialogOpening"), "the page ran a script"
            self.receive()

    def value(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    @property
    def complaints(self):
        return self.seen("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")

    @property
    def requests(self):
        urls = [sent["request"]["url"] for sent in self.seen("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]


@contextmanager
def chromium(program, profile):
    (their_in, commands), (answers, their_out) = os.pipe(), os.pipe()
    arguments = [program, *FLAGS.split(), f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    # Chromium reads commands from descriptor 3 and answers on 4.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", *arguments]
    process = subprocess.Popen(shell, stdin=their_in, stdout=their_out, stderr=subprocess.DEVNULL)
    os.close(their_in)
    os.close(their_out)
    try:
        with open(commands, "wb") as stream:
            yield Tab(stream, answers)
    finally:
        process.terminate()
        process.wait(PATIENCE_S)
        os.close(answers)
