"""Drives a headless Chromium over its DevTools pipe, with real clicks and key presses."""

import base64
import itertools
import json
import os
import signal
import subprocess
from contextlib import suppress

from coordinator.console.chromium import find_chromium
from support.environment import environment
from support.waiting import wait_until

_FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    # The sandbox cannot start as root or in most containers, and only our own page is loaded.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--no-first-run",
    "--password-store=basic",
    # Nothing but loopback can be reached, and nothing tries.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-domain-reliability",
    "--disable-extensions",
    "--disable-features=AutofillServerCommunication,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,Translate",
    "--disable-sync",
    "--metrics-recording-only",
    "--no-pings",
]
_KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "End": 35, "Home": 36, "ArrowLeft": 37, "ArrowRight": 39}


class Browser:
    def __init__(self, folder):
        program, variables = find_chromium()
        self.events = []
        self._ids = itertools.count(1)
        self._unread = b""
        self._log_path = folder / "log"
        # Chromium wants its pipe on descriptors 3 and 4. With no bus address, it would go looking for the desktop's.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", program, *_FLAGS]
        no_desktop = {"DBUS_SESSION_BUS_ADDRESS": "disabled:", "DBUS_SYSTEM_BUS_ADDRESS": "disabled:"}
        own_home = {"HOME": folder, "XDG_CACHE_HOME": None, "XDG_CONFIG_HOME": None, "XDG_DATA_HOME": None}
        with self._log_path.open("wb") as log:
            self._process = subprocess.Popen(
                [*command, f"--user-data-dir={folder}/profile", "about:blank"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment(variables | no_desktop | own_home),
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def call(self, method, session=None, **params):
        request = {"id": next(self._ids), "method": method, "params": params}
        self._process.stdin.write(json.dumps(request | ({"sessionId": session} if session else {})).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != request["id"]:
            self.events.append(message)
        assert "error" not in message, f"{method}: {message['error']}"
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1()
            assert more, f"Chromium exited:\n{self._log_path.read_text(errors='replace')}"
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)


class Page:
    """A tab. Leaving the `with` block closes it, and fails if a script threw or the page broke its own policy."""

    def __init__(self, browser):
        self._browser = browser
        self._target = browser.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = browser.call("Target.attachToTarget", targetId=self._target, flatten=True)["sessionId"]
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.show(1280)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._browser.call("Target.closeTarget", targetId=self._target)
        assert self.events("Runtime.exceptionThrown") == []
        assert [event for event in self.events("Log.entryAdded") if event["entry"]["source"] == "security"] == []

    def call(self, method, **params):
        return self._browser.call(method, self._session, **params)

    def events(self, method):
        ours = (event for event in self._browser.events if event.get("sessionId") == self._session)
        return [event["params"] for event in ours if event.get("method") == method]

    def open(self, url):
        assert "errorText" not in self.call("Page.navigate", url=url)

    def show(self, width, scheme="light"):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply["exceptionDetails"]
        return reply["result"].get("value")

    def each(self, selector, expression):
        """The value of an expression of `e`, for each matching element that is shown."""
        shown = f"[...document.querySelectorAll({json.dumps(selector)})].filter((e) => e.checkVisibility())"
        return self.evaluate(f"{shown}.map((e) => {expression})")

    def texts(self, selector):
        return self.each(selector, "e.innerText")

    def wait_for(self, selector, text=""):
        """Waits until a matching element shows this text."""
        try:
            wait_until(lambda: any(text in shown for shown in self.texts(selector)), f"{text!r} in {selector}")
        except AssertionError as error:
            raise AssertionError(f"{error}; the page shows {self.texts('body')}") from None

    def click(self, selector):
        [box] = self.each(selector, "(e.scrollIntoView({block: 'nearest'}), e.getBoundingClientRect().toJSON())")
        middle = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **middle)

    def press(self, key):
        names = {"key": key, "windowsVirtualKeyCode": _KEY_CODES[key]}
        self.call("Input.dispatchKeyEvent", type="keyDown", text="\r" if key == "Enter" else "", **names)
        self.call("Input.dispatchKeyEvent", type="keyUp", **names)

    def tab_to(self, selector):
        for _ in range(30):
            if self.texts(f"{selector}:focus"):
                return
            self.press("Tab")
        raise AssertionError(f"the Tab key does not reach {selector}")

    def screenshot(self, path):
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        image = self.call("Page.captureScreenshot", clip=size | {"scale": 1}, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(image["data"]))
