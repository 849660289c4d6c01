"""The web console in headless Chromium, and its terminal's protocol."""

import base64
import json
import re
import time

import pytest

from harness import browser, manifests, previews
from harness.commands import eventually
from harness.gateway import account
from harness.previews import PORT, Previews, WebSocket

pytestmark = pytest.mark.slow

MARKUP = "<svg/onload=alert(1)>"
PASTE = """(target, text) => {
  const clipboardData = new DataTransfer();
  clipboardData.setData("text/plain", text);
  target.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
}"""
# A query for a name whose first label is $1.
RESOLVE = """
import socket, sys
labels = (sys.argv[1].encode(), b"example", b"test", b"")
name = b"".join(bytes([len(label)]) + label for label in labels)
server = open("/etc/resolv.conf").read().split("nameserver")[1].split()[0]
query = b"\\0\\1\\1\\0\\0\\1" + bytes(6) + name + b"\\0\\1\\0\\1"
socket.socket(type=socket.SOCK_DGRAM).sendto(query, (server, 53))
"""


@pytest.fixture(scope="module")
def box(gateway, module_ns):
    module_ns.apply(manifests.egress_policy("coder", {"hosts": ["api.example.test"]}))
    with previews.serving(gateway, module_ns, "coder") as box:
        yield box


@pytest.fixture(scope="module")
def plain(box):
    """One that has no bash."""
    return Previews(box.gateway, box.pod.namespace.sandbox("reviewer"), box.user)


@pytest.fixture(scope="module")
def chromium(gateway):
    with browser.launched(gateway) as chromium:
        yield chromium


@pytest.fixture
def page(chromium):
    """It fails the test if a script throws, opens a dialog or breaks the page's policy."""
    with browser.new_page(chromium) as page:
        trouble = []
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
        page.on("console", lambda line: "Policy" in line.text and trouble.append(line.text))
        page.goto(browser.CONSOLE)
        yield page
        assert trouble == []


def sign_in(page, credential, namespace=""):
    page.get_by_label("API key").fill(credential)
    page.get_by_label("Namespace").fill(namespace)
    page.get_by_role("button", name="Sign in").click()


def shows(page, text):
    page.locator(".screen:visible .xterm-rows", has_text=text).wait_for()


def enter(page, box):
    sign_in(page, box.user.key, box.pod.namespace.name)
    page.get_by_role("button", name=box.pod.name).click()
    shows(page, "#")


def test_signing_in_and_out(page, box):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.on("websocket", lambda socket: urls.append(socket.url))
    for credential, namespace in (("e2b_00", ""), (box.user.token, "default")):
        sign_in(page, credential, namespace)
        page.locator("#refusal:visible").wait_for()
        assert not page.locator("#console").is_visible()
        page.screenshot(path=browser.screenshot("sign-in"))
        page.reload()

    enter(page, box)
    page.reload()
    page.get_by_role("button", name="coder running").wait_for()
    assert page.context.cookies() == [] and page.evaluate("localStorage.length") == 0
    assert not any(box.user.key[:40] in url for url in urls)
    page.get_by_role("button", name="Sign out").click()
    assert page.evaluate("sessionStorage.length") == 0 and "coder" not in page.inner_text("body")


def test_typing_egress_and_a_preview(page, box, plain):
    paused = manifests.sandbox("nightly")
    paused["spec"]["operatingMode"] = "Suspended"
    box.pod.namespace.apply(paused)
    enter(page, box)
    page.keyboard.type("uname -sr; echo $((6 * 7)) from ${BASH##*/}\n")
    shows(page, "42 from bash")
    page.keyboard.type("curl -sS https://api.example.test/v1/models\n")
    shows(page, re.compile(r'"/v1/models"}\s*root@'))
    page.keyboard.type("curl -sS https://paste.example.test/\n")
    shows(page, "Could not resolve")
    page.locator("#records tr", has_text="api.example.test:443").get_by_text("allowed").wait_for()
    page.locator("#records tr", has_text="paste.example").get_by_text("refused").wait_for()
    page.get_by_role("button", name="nightly paused").wait_for()
    page.get_by_label("Port").fill(str(PORT))
    page.locator(".screen").click()
    page.screenshot(path=browser.screenshot("console"))

    with page.context.expect_page() as opened:
        page.get_by_role("button", name="Open preview").click()
    opened.value.wait_for_url(f"https://{box.host()}/")
    assert "GET / HTTP/1.1" in opened.value.content()
    assert opened.value.evaluate("[opener, sessionStorage.length]") == [None, 0]

    page.get_by_role("button", name="nightly").click()
    page.get_by_text("The sandbox does not run.").wait_for()
    page.get_by_role("button", name="coder").click()
    shows(page, "42 from bash")
    page.set_viewport_size({"width": 420, "height": 860})
    page.screenshot(path=browser.screenshot("narrow"))


def test_text_from_a_guest_stays_text(page, box):
    box.pod.exec("python3", "-Sc", RESOLVE, MARKUP)
    enter(page, box)
    page.get_by_label("Verdict").select_option("deny")
    page.locator("#records td", has_text=MARKUP).first.wait_for()
    page.keyboard.type(f"clear; printf '\\33]0;stolen\\7{MARKUP}%s\\n' shown\n")
    shows(page, f"{MARKUP}shown")
    assert page.locator("[onload]").count() == 0 and page.title() == "Sunaba"
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("(text) => { document.body.innerHTML = text }", MARKUP)


def test_the_terminal_resizes_survives_a_flood_and_starts_anew(page, plain):
    enter(page, plain)
    rows = page.locator(".xterm-rows > div")
    before = rows.count()
    page.set_viewport_size({"width": 1000, "height": 1000})
    eventually(lambda: rows.count() > before, "the terminal to grow")
    page.keyboard.type("echo rows=$(stty size)\n")
    shows(page, f"rows={rows.count()} ")

    page.keyboard.type("stty -echo; echo ready$?; wc -c; stty echo\n")
    shows(page, "ready0")
    page.locator(".xterm textarea").evaluate(PASTE, ("x" * 99 + "\n") * 3000)
    page.keyboard.press("Control+d")
    shows(page, "300000")
    page.keyboard.type("head -c 600000 /dev/zero | tr '\\0' x; yes flood$?\n")
    shows(page, "flood0")
    page.keyboard.press("Control+c")
    page.keyboard.type("exit 3\n")
    page.get_by_text("The shell exited with status 3.").wait_for()
    page.get_by_role("button", name="New shell").click()
    page.keyboard.type("echo again$?\n")
    shows(page, "again0")


def test_a_user_who_may_only_list_is_told_why(page, box):
    rule = {"apiGroups": ["agents.x-k8s.io"], "resources": ["sandboxes"], "verbs": ["list"]}
    sign_in(page, account(box.pod.namespace, [rule]).token)
    page.get_by_role("button", name="coder").click()
    for status in ("#shell-status", "#egress-status"):
        page.locator(status, has_text="pods/exec").wait_for()


def terminal(box, query="", headers=None):
    token = base64.urlsafe_b64encode(box.user.key.encode()).decode().rstrip("=")
    protocols = {"Sec-WebSocket-Protocol": f"sunaba.terminal.v1, sunaba.token.{token}"}
    target = f"/sunaba/v1/sandboxes/{box.id}/terminal{query}"
    socket = WebSocket(box.gateway, "localhost", target, protocols | (headers or {}))
    assert token not in socket.head
    return socket


def message(socket, kind):
    while True:
        frame, data = socket.receive()
        if frame == socket.TEXT and json.loads(data)["type"] == kind:
            return json.loads(data)


def test_a_terminal_that_is_left_leaves_no_process(plain):
    def sleepers():
        return plain.pod.sh("ps -o args | grep -c '^sleep 4242' || true").stdout.strip()

    with terminal(plain) as socket:
        socket.send(b"trap '' HUP; sleep 4242 & sleep 4242\n")
        eventually(lambda: sleepers() == "2", "the commands")
    eventually(lambda: sleepers() == "0", "their end")


def test_a_terminal_holds_both_sides_to_their_windows(plain):
    with terminal(plain) as socket:
        socket.send(b"stty raw -echo; cat /dev/zero\n")
        received = 0
        while received < 256 << 10:
            frame, data = socket.receive()
            received += len(data) if frame == socket.BINARY else 0
        time.sleep(2)
        for _ in range(9):
            socket.send(bytes(32 << 10))
        frame, data = socket.receive()
        assert frame == socket.TEXT and "not yet taken" in json.loads(data)["message"]


def test_a_terminal_names_its_version_of_websocket(plain):
    with terminal(plain, headers={"Sec-WebSocket-Version": "8"}) as socket:
        assert socket.status == 426 and "Sec-WebSocket-Version: 13" in socket.head


def test_a_terminal_refuses_bad_input(plain):
    with terminal(plain, "?rows=0") as socket:
        assert socket.status == 400
    for text, cause in ((b"[]", "JSON object"), (b'{"type":"resize","rows":-1}', "rows")):
        with terminal(plain) as socket:
            socket.send(text, socket.TEXT)
            assert cause in message(socket, "failed")["message"]
            assert socket.receive()[0] == socket.CLOSE
