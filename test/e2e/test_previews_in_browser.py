"""What a real browser lets one preview do to another, and to a link."""

import json
import shutil

import pytest

from harness import browser, previews, special_images
from harness.commands import eventually
from harness.previews import SIBLING, Previews, document, raw

pytestmark = pytest.mark.slow

RIDE = """async (victim) => {
  const outcome = (promise) => promise.then(() => "loaded", () => "failed");
  const add = (tag, src) => outcome(new Promise((onload, onerror) =>
    document.body.append(Object.assign(document.createElement(tag), { src, onload, onerror }))));
  const url = `https://${victim}/ridden`;
  await outcome(fetch(url, { credentials: "include", mode: "no-cors", method: "POST" }));
  await outcome(fetch(url, { credentials: "include" }));
  await add("script", url);
  await add("iframe", url);
  await outcome(new Promise((onopen, onerror) =>
    Object.assign(new WebSocket(`wss://${victim}/ridden`), { onopen, onerror })));
}"""
TRACES = """(signature) => Object.entries({
  address: location.href,
  referrer: document.referrer,
  cookies: document.cookie,
  replaced: navigation.activation?.from?.url,
  history: navigation.entries().map((entry) => entry.url),
  timing: performance.getEntries(),
}).filter((trace) => JSON.stringify(trace).includes(signature)).map(([name]) => name)"""
REGISTER = """([script, scope]) =>
  navigator.serviceWorker.register(script, { scope }).then(() => true, () => false)"""
# Without its supervisor, which gives the server 10 s to load: too few for an emulated CPU.
CODE_SERVER = f"""
const cli = require("{special_images.CODE_SERVER}/out/node/cli");
const main = require("{special_images.CODE_SERVER}/out/node/main");
const offline = ["--disable-update-check", "--disable-telemetry"];
const flags = cli.parse([...offline, "--auth=none", "--port=8080", "/work"]);
cli.setDefaults(flags).then(main.runCodeServer);
"""
# To scan its bundled extensions would take that CPU minutes.
START = f"""
rm -r {special_images.CODE_SERVER}/lib/vscode/extensions/*
mkdir /work; echo before >/work/note.txt
echo "$0" >/start.js; exec node /start.js
"""
PLAIN = {
    "chat.disableAIFeatures": True,
    "security.workspace.trust.enabled": False,
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.startupEditor": "none",
}


@pytest.fixture(scope="module")
def chromium(gateway):
    with browser.launched(gateway) as chromium:
        yield chromium


@pytest.fixture(scope="module")
def box(gateway, shared_ns):
    with previews.serving(gateway, shared_ns, "previews-browser") as box:
        yield box


@pytest.fixture
def page(chromium):
    with browser.new_page(chromium) as page:
        yield page


def visit(page, box, port=previews.PORT):
    page.goto(box.link(port))
    page.goto(f"https://{box.host(port)}{document('<p>a page')}")


def test_no_trace_of_a_link_is_left_for_the_guests_page(page, box):
    link, home = box.link(), f"https://{box.host()}/"
    signature = link.rpartition(".")[2]
    page.goto(link)
    assert page.url == home and page.evaluate(TRACES, signature) == []

    visit(page, box, SIBLING)
    page.evaluate("(link) => { location = link }", link)
    page.wait_for_url(home)
    assert page.evaluate(TRACES, signature) == []
    assert page.reload().status == 200
    assert signature not in json.dumps(box.state()["heads"])


def test_a_sibling_cannot_ride_the_cookie(page, box):
    visit(page, box)
    visit(page, box, SIBLING)
    page.evaluate(RIDE, box.host())
    for method in ("post", "get"):
        form = f"<form method={method} action=https://{box.host()}/ridden><button>Go</button>"
        page.goto(f"https://{box.host(SIBLING)}{document(form)}")
        with page.expect_navigation() as navigation:
            page.click("button")
        assert navigation.value.status == 403
    assert not [head for head in box.state()["heads"] if " /ridden" in head[0]]

    with page.expect_navigation() as navigation:
        page.click("text=continue")
    assert navigation.value.status == 200 and "GET /ridden" in page.content()


def test_a_sibling_cannot_use_what_the_browser_has_cached(page, box):
    lax = ("Cache-Control: max-age=600", "Access-Control-Allow-Origin: *")
    script = f"https://{box.host()}{document('window.secret = 1', *lax, kind='text/javascript')}"
    read = "(url) => fetch(url).then((answer) => answer.text(), () => null)"
    run = """(src) => new Promise((onload) => document.body.append(
      Object.assign(document.createElement("script"), { src, onload, onerror: onload })
    )).then(() => window.secret)"""
    visit(page, box)
    assert page.evaluate(run, script) == 1 and page.evaluate(read, script)
    visit(page, box, SIBLING)
    assert page.evaluate(run, script) is None and page.evaluate(read, script) is None


def test_a_sibling_cannot_replace_the_cookie(page, box):
    visit(page, box)
    before = page.context.cookies(f"https://{box.host()}")
    visit(page, box, SIBLING)
    wide = f"Domain={box.host().partition('.')[2]}; Path=/; Secure"
    page.evaluate("(cookie) => { document.cookie = cookie }", f"{previews.COOKIE}=mine; {wide}")
    tossing = raw(f"HTTP/1.1 200 OK\r\nSet-Cookie: a=b; {wide}\r\n\r\nhello")
    page.goto(f"https://{box.host(SIBLING)}{tossing}")
    assert page.context.cookies(f"https://{box.host()}") == before


def test_no_service_worker_can_cover_the_root(page, box):
    def register(path, scope):
        script = document("", "Service-Worker-Allowed: /", kind="text/javascript", path=path)
        return page.evaluate(REGISTER, [script, scope])

    visit(page, box)
    assert not register("/worker.js", "/")
    assert not register("/deep/worker.js", "/")
    assert register("/deep/worker.js", "/deep/")


@pytest.mark.skipif(not shutil.which("micromamba"), reason="code-server comes from conda-forge")
def test_code_server_works_through_a_link(gateway, shared_ns, page, canary):
    pod = shared_ns.sandbox(
        "code-server",
        image=special_images.code_server(),
        command=["sh", "-ec", START, CODE_SERVER],
        container={
            "resources": {"limits": {"memory": "2Gi"}},
            "env": [{"name": "EXTENSIONS_GALLERY", "value": "{}"}],
        },
    )
    try:
        eventually(lambda: "HTTP server listening" in pod.logs(), "code-server", 600, pause=2)
        settings = ".local/share/code-server/User"
        pod.sh(f"mkdir -p ~/{settings}; cat >~/{settings}/settings.json", stdin=json.dumps(PLAIN))
        page.set_default_timeout(600_000)
        page.goto(Previews(gateway, pod).link(8080))
        page.get_by_role("treeitem", name="note.txt").dblclick()
        page.locator(".view-line", has_text="before").click()
        page.keyboard.insert_text(canary)
        page.keyboard.press("Control+s")
        eventually(lambda: canary in pod.exec("cat", "/work/note.txt").stdout, "the file", pause=2)
        page.screenshot(path=browser.screenshot("code-server"))
    finally:
        shared_ns.delete("sandbox", pod.name, "--wait=false")
