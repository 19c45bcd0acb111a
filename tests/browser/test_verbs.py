"""Each verb on ordinary pages."""

import base64
import http.client
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from driver import SITES, node, png_size
from gateway import eventually, tool

WATCH = """<script>seen = []; for (const type of ["click", "dblclick", "contextmenu", "input", "change", "wheel"])
    addEventListener(type, (event) => seen.push(event.isTrusted ? type : "forged " + type), true)</script>"""


def test_goto_gives_the_final_url_the_status_and_the_title(browser):
    first = browser.publish("<title>First &amp; <b></title>")
    record = browser.record("goto", f"http://files.pkg.test/to/{first}")
    assert record["value"] == {"url": first, "status": 200, "title": "First & <b>"}
    assert {key: record[key] for key in record["value"]} == record["value"]
    assert browser("tabs")[0]["title"] == "First & <b>"
    assert browser("goto", "http://pkg.test/missing")["status"] == 404
    assert browser("back")["url"] == first
    assert browser("goto", first + "#part")["url"] == first + "#part"
    assert browser("back")["url"] == first


def test_goto_waits_for_images_unless_told_not_to(browser, silent_port):
    url = browser.publish(f"<title>slow</title><img src='http://pkg.test:{silent_port}/'>")
    browser.times_out("--until", "goto", url)
    assert browser("goto", url, "--until", "parsed")["title"] == "slow"
    browser.times_out("did not answer", "goto", f"http://pkg.test:{silent_port}/")
    assert browser.show("<title>next</title>")["title"] == "next"


def test_a_form_is_filled_in_with_real_events_and_sent(browser):
    done = browser.publish("<title>done</title>")
    browser.show(f"""{WATCH}<form action="{done}"><label>Name <input name=n value=old></label>
        <textarea name=t>a</textarea><select name=s><option>A<option disabled>B<option value=c>Cherry</select>
        <select name=m multiple><option>x<option>y<option>z</select><input type=checkbox name=c></form>""")
    browser("type", "text=Name", 'Zoë "<b>" 😀')
    browser("type", "textarea", "--append", "\nb\tc")
    browser("type", "!")
    browser("select", "[name=s]", "Cherry")
    browser("click", "[name=c]")
    assert set(browser("eval", "seen")) == {"input", "change", "click"}
    browser("select", "[name=m]", "x", "z")
    sent = browser("press", "[name=n]", "Enter")
    assert sent["title"] == "done"
    assert (
        urlsplit(sent["url"]).query
        == "n=Zo%C3%AB+%22%3Cb%3E%22+%F0%9F%98%80&t=a%0D%0Ab%09c%21&s=c&m=x&m=z&c=on"
    )


def test_text_is_replaced_cleared_and_pasted(browser):
    browser.show(
        "<input value=old><div contenteditable>old</div><p>plain</p><select><option>A<option selected>B</select>"
    )
    for text in ("x" * 5000, ""):
        browser("type", "input", text)
        assert browser("eval", "document.querySelector('input').value") == text
    browser("type", "div", "new")
    assert browser("text", "div") == "new"
    browser("select", "select", "A")
    assert browser("eval", "document.querySelector('select').value") == "A"
    browser.fails("invalid", "<p> takes no text", "type", "p", "x")
    browser.fails("invalid", "not a <select>", "select", "p", "x")
    browser.times_out('offers no option "Z"', "select", "select", "Z")
    browser("eval", "document.querySelectorAll('option')[1].disabled = true")
    browser.times_out('disabled the option "B"', "select", "select", "B")
    browser.fails("invalid", "chosen with select", "click", "option")


def test_a_line_end_is_text_or_refused_and_sends_no_form(browser):
    url = browser.show("<form><input value=old></form><div contenteditable>old</div>")["url"]
    browser("type", "div", "a\r\nb\nc")
    assert browser("text", "div") == "a\nb\nc"
    browser.fails("invalid", "<input> takes one line", "type", "input", "a\nb")
    browser("click", "input")
    browser.fails("invalid", "<input> takes one line", "type", "a\n")
    assert browser("eval", "[location.href, document.forms[0][0].value]") == [url, "old"]


@pytest.mark.parametrize(
    "kind, first, second, bad",
    [
        ("date", "2024-03-15", "", "03/15/2024"),
        ("datetime-local", "2024-03-15T10:30", "2025-04-16T11:00", "2024-03-15"),
        ("range", "80", "0", "101"),
        ("color", "#ff0000", "#00ff00", "#nope"),
        ("number", "12", "-1.5", "abc"),
    ],
)
def test_a_field_with_a_format_gets_its_value_or_keeps_the_old(browser, kind, first, second, bad):
    browser.show(f"<input type={kind} id=f oninput='heard = this.value'>")
    for text in (first, second):
        browser("type", "#f", "--", text)
        browser.fails("invalid", "takes a value such as", "type", "#f", bad)
        assert browser("eval", "[f.value, heard]") == [text, text]


def test_a_link_that_does_not_load_is_an_error(browser):
    browser.show("<a href='http://localhost:9999/'>Dead</a>")
    record = browser.fails("disconnected", "ERR_CONNECTION_REFUSED", "click", "a")
    assert record["url"] == "http://localhost:9999/"
    browser("back")
    assert browser("text") == "Dead"


def test_text_is_read_and_found_as_it_is_shown(browser):
    browser.show("""<h1>Head</h1> <div id=host><i>given</i><u slot=none>unused</u></div><pre>a\n  b</pre>
        <button style="text-transform: uppercase" onclick="this.remove()">Save</button>
        <script>host.attachShadow({mode: "open"}).innerHTML = "<style>p {}</style><p>Own <slot></slot></p>"</script>""")
    assert browser("text", "#host") == "Own given"
    assert browser("text") == "Head\nOwn given\na\n  b\nSAVE"
    browser.times_out("matches no element", "click", "text=save")
    browser("click", "text=SAVE")
    assert "SAVE" not in browser("text")


def test_keys_have_their_names_and_modifiers(browser):
    browser.show(
        "<script>keys = []; onkeydown = (e) => keys.push([e.key, e.code, e.ctrlKey, e.shiftKey])</script>"
    )
    for key in ("Control+a", "Shift+Tab", "?", "+", "F2", "space"):
        browser("press", key)
    assert browser("eval", "keys") == [
        ["a", "KeyA", True, False],
        ["Tab", "Tab", False, True],
        ["?", "Slash", False, True],
        ["+", "Equal", False, True],
        ["F2", "F2", False, False],
        [" ", "Space", False, False],
    ]
    browser.fails("invalid", "is no key", "press", "Control+Nope")


def test_a_click_waits_until_its_element_can_be_hit(browser):
    browser.show(f"""{WATCH}<div style="height: 4000px"></div><button id=b hidden disabled onclick="hit = true">B</button>
        <div id=veil style="position: fixed; inset: 0"></div><script>hit = false</script>""")
    for obstacle, cure in [("is not visible", "b.hidden = false"), ("is disabled", "b.disabled = false")]:
        browser.times_out(f"#b {obstacle}", "click", "#b")
        browser("eval", cure)
    browser.times_out("is covered by <div#veil>", "click", "#b")
    browser.times_out("#none matches no element", "click", "#none")
    browser.fails("invalid", "not a valid selector", "click", "##")
    assert browser("eval", "setTimeout(() => veil.remove(), 300), [hit, seen]") == [False, []]
    browser("click", "#b", "--double")
    browser("click", "#b", "--button", "right")
    assert browser("eval", "[hit, seen]") == [True, ["click", "click", "dblclick", "contextmenu"]]


def test_references_reach_frames_and_end_with_their_page(browser):
    inner = browser.publish(
        "<input aria-label=Inner><button onclick='this.textContent = \"hit\"'>Framed</button>"
    )
    page = f"""<title>T</title><h2>Head</h2><a href=/x>Link</a><input type=checkbox aria-label=Box><p id=host></p>
        <div style="height: 2000px"></div><iframe style="margin: 70px" src="{inner.replace('pkg', 'files.pkg')}"></iframe>
        <script>host.attachShadow({{mode: "open"}}).innerHTML = "<b onclick='this.remove()'>Shadow</b>"</script>"""
    browser.show(page)
    box = browser.reference("Box")
    lines = browser("snapshot").splitlines()
    assert lines[0].startswith('document "T"') and f'  {box} checkbox "Box" checked=false' in lines
    assert any(line.endswith(' link "Link" url="http://pkg.test/x"') for line in lines)
    browser("click", box)
    browser("click", "text=Shadow")
    browser("type", browser.reference("Inner"), "typed")
    browser("click", browser.reference("Framed"))
    outline = browser("snapshot")
    assert all(part in outline for part in ('"Box" checked=true', 'value="typed"', 'button "hit"'))
    assert "Shadow" not in outline
    short = browser.record("snapshot", "--max-size", "100")
    assert short["truncated"] and 0 < len(short["value"]) <= 100
    browser.show(page)
    browser.fails("not_found", "take a new snapshot", "click", box)
    browser.fails("invalid", "not a reference", "click", "@12")
    assert '"Box" checked=false' in browser("snapshot")


def test_scroll_and_wait(browser):
    browser.show(f"{WATCH}<div style='height: 5000px; width: 5000px'></div><p id=end>End</p>")
    assert browser("scroll") == {"x": 0, "y": 600}
    assert browser("scroll", "--dy", "-100", "--dx", "30") == {"x": 30, "y": 500}
    assert browser("scroll", "#end")["y"] > 4000 and set(browser("eval", "seen")) == {"wheel"}
    browser.times_out("#end is still there", "wait", "#end", "--gone")
    browser(
        "eval", "setTimeout(() => { end.outerHTML = '<i>Late</i>'; history.pushState(0, 0, '/late') }, 300)"
    )
    browser("wait", "text=Late")
    browser("wait", "#end", "--gone")
    assert browser("wait", "--url-has", "/late")["url"] == "http://pkg.test/late"
    browser.times_out("has another URL", "wait", "--url-has", "/never")
    browser("eval", "late = false; setTimeout(() => late = true, 200)")
    browser("wait", "--time", "1500ms")
    assert browser("eval", "late")


def test_text_html_and_eval(browser):
    browser.show("<p>één <b>two</b></p><p hidden>unseen</p>")
    assert browser("text") == "één two" and browser("html", "b") == "<b>two</b>"
    assert browser("html").startswith("<!DOCTYPE html><html>")
    cut = browser.record("text", "--max-size", "3")
    assert (cut["value"], cut["truncated"]) == ("é", True)
    for script, value in [
        ("({a: [1, 2.5, null, 1e20]})", {"a": [1, 2.5, None, 1e20]}),
        ("await Promise.resolve(7)", 7),
        ("fetch('/').then((r) => r.text())", "site 10.77.0.1\n"),
        ("undefined", None),
        ("2n ** 70n", f"{2**70}n"),
        ("new Date(0)", "1970-01-01T00:00:00.000Z"),
        ("({at: [new Date(0)], node: document.body})", {"at": ["1970-01-01T00:00:00.000Z"], "node": {}}),
        ("let twice = 1; twice", 1),
        ("let twice = 2; twice", 2),
    ]:
        assert browser("eval", script) == value
    assert browser("eval", "(a, b) => [b, a]", "--arg", "'); x", "--arg", "") == ["", "'); x"]
    browser.fails("invalid", "Error: no", "eval", "Promise.reject(new Error('no'))")


def test_pictures_and_pdf(browser, tmp_path):
    browser.show(
        "<body style='margin: 0; height: 2000px'><div style='width: 50px; height: 30px; background: red'></div>"
    )
    path = browser("screenshot", f"{tmp_path}/new/{{id}}.png")
    assert path == f"{tmp_path}/new/{browser.id}.png" and png_size(open(path, "rb").read()) == (1280, 720)
    for options, size in [(["--full-page"], (1280, 2000)), (["--target", "div"], (50, 30))]:
        assert png_size(base64.b64decode(browser.record("screenshot", *options)["value_b64"])) == size
    assert png_size(subprocess.check_output(["sbx-browser", "-s", browser.id, "screenshot", "-"])) == (
        1280,
        720,
    )
    assert open(browser("screenshot", tmp_path / "a.jpg"), "rb").read(3) == b"\xff\xd8\xff"
    assert open(browser("pdf", tmp_path / "a.pdf"), "rb").read(5) == b"%PDF-"
    browser.fails("exists", "is a directory", "pdf", tmp_path / "new")
    assert sorted(os.listdir(tmp_path)) == ["a.jpg", "a.pdf", "new"]


def test_cookies_and_tabs_last_between_calls(browser):
    browser("cookies", "--clear", "--set", '[{"name": "given", "value": "1", "url": "http://pkg.test"}]')
    other = browser.publish("<title>other</title><button onclick='window.close()'>Close</button>")
    browser.show(
        f"<title>main</title><a href='{other}' target=_blank>Open</a><script>document.cookie = 'own=2'</script>"
    )
    browser.fails("invalid", "a cookie needs", "cookies", "--clear", "--set", '[{"name": "x"}]')
    assert {cookie["name"]: cookie["value"] for cookie in browser("cookies")} == {"given": "1", "own": "2"}
    assert browser("click", "a")["title"] == "other"
    assert browser("click", "button")["title"] == "main"
    browser("goto", "--new-tab", "http://pkg.test/fields")
    assert "given=1" in browser("text")
    assert browser("back")["url"] == "about:blank"
    browser.fails("not_found", "no earlier page", "back")
    new, main = browser("tabs")
    assert (new["current"], main["current"], main["title"]) == (True, False, "main")
    assert browser("tabs", main["tab"])[0]["tab"] == main["tab"] and browser("text") == "Open"
    assert browser("text", "--tab", new["tab"]) == ""
    assert [tab["title"] for tab in browser("close")] == ["main"]
    browser.fails("not_found", "no such tab", "close", new["tab"])


def test_downloads_land_in_the_workspace(browser):
    (browser.www / "data.bin").write_bytes(b"payload" * 100000)
    browser.show("<a href=data.bin download='../../.profile'>Get</a>")
    (first,) = browser.record("goto", "http://pkg.test/data.bin")["downloads"]
    (second,) = browser.record("click", "a")["downloads"]
    assert first == "/workspace/downloads/data.bin" and os.path.dirname(second) == "/workspace/downloads"
    for path in (first, second):
        assert tool("sbx-fs", "read", "-s", browser.id, path) == "payload" * 100000

    browser.show(
        "<a href=/late download><b>Late</b></a><a href=/late download onclick='return false'><i>No</i></a>"
    )
    (late,) = browser.record("click", "b")["downloads"]
    assert tool("sbx-fs", "read", "-s", browser.id, late) == "late"
    assert "downloads" not in browser.record("click", "i", "--timeout", "4s")


def test_steps_go_on_after_a_failure_unless_told_not_to(browser):
    steps = [
        {"op": "goto", "url": browser.publish("<input>"), "id": 7},
        {"op": "type", "target": "input", "text": "a"},
        {"op": "type", "target": "input", "text": 5},
        {"op": "fly"},
        {"op": "click", "element": "input"},
        {
            "op": "eval",
            "script": "(n) => document.querySelector('input').value + n.x",
            "args": [{"x": 1}],
            "timeout": 99,
        },
    ]
    lines = "\ufeff" + "".join(json.dumps(step) + "\r\n" for step in steps) + "{broken\r\ntabs"
    done = tool("sbx-browser", "-s", browser.id, stdin=lines, check=False)
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 1 and ["error" in record for record in records] == [
        False,
        False,
        True,
        True,
        True,
        False,
        True,
        False,
    ]
    assert (records[0]["id"], records[0]["status"], records[5]["value"]) == (7, 200, "a1")
    assert 'click needs its "target"' in done.stderr and '"text" must be a string' in done.stderr
    for bad in ('{"op":"fly"}', "{broken"):
        done = tool(
            "sbx-browser",
            "-s",
            browser.id,
            "--bail",
            stdin=bad + '\n{"op":"type","target":"input","text":"b"}',
            check=False,
        )
        assert "skipped" in done.stdout and browser("eval", "document.querySelector('input').value") == "a"


def test_a_step_may_call_its_target_a_selector_or_a_ref(browser):
    browser("goto", browser.publish("<h1>head</h1><p>body</p>"))
    ref = next(node["ref"] for node in browser("snapshot", "--nodes") if node["role"] == "heading")
    steps = [{"selector": "p"}, {"ref": ref}, {"target": "p", "ref": ref}]
    lines = "".join(json.dumps({"op": "text", **step}) + "\n" for step in steps)
    done = tool("sbx-browser", "-s", browser.id, stdin=lines, check=False)
    assert [json.loads(line).get("value") for line in done.stdout.splitlines()] == ["body", "head", None]
    assert '"ref" names a second target' in done.stderr


def test_usage_errors_name_the_mistake():
    for words, said in [
        (["goto"], '"url"'),
        (["text", "--double"], "takes no"),
        (["back", "x"], "unexpected"),
        (["fly"], "not a verb"),
        (["text", "--timeout", "soon"], "not a duration"),
        (["text", "--max-size", "9M"], "8M"),
        (["-j2"], "no -j"),
        (["scroll", "--dy", "far"], "a number"),
        (["type", b"\xff"], "not UTF-8"),
    ]:
        done = tool("sbx-browser", "-s", "none", *words, check=False)
        assert (done.returncode, done.stdout) == (2, "") and said in done.stderr


def test_a_pipeline_browses_in_several_sandboxes(boot, browser, tmp_path):
    script = """sbx-boot -n 2 -i "$1" | sbx-egress on --allow '*' $2 | sbx-browser -j2 goto "$3" --timeout 3m |
        sbx-browser screenshot "$4/{id}.png" | sbx-ctl stop -o title"""
    assert (
        tool(
            "sh",
            "-c",
            script,
            "sh",
            boot.image,
            " ".join(SITES),
            browser.publish("<title>T</title>"),
            tmp_path,
        )
        == "T\nT"
    )
    assert [png_size(file.read_bytes()) for file in tmp_path.iterdir()] == [(1280, 720)] * 2


def test_callers_share_one_browser_which_can_end_and_start_again(fresh):
    assert fresh("close") == []
    with ThreadPoolExecutor() as pool:
        lists = list(pool.map(fresh, ["tabs"] * 4))
    assert [[tab["tab"] for tab in tabs] for tabs in lists] == [[lists[0][0]["tab"]]] * 4
    fresh(
        "cookies",
        "--set",
        '[{"name": "kept", "value": "1", "url": "http://pkg.test", "expires": 4000000000}]',
    )
    assert fresh("close") == []
    assert [cookie["name"] for cookie in fresh("cookies")] == ["kept"]
    listed = tool("sbx-exec", "-s", fresh.id, "--list", "-o", "pid,state").split()
    (pid,) = [line.split(",")[0] for line in listed if line.endswith("running")]
    tool("sbx-exec", "-s", fresh.id, "--signal", "KILL", pid)
    tool("sbx-exec", "-s", fresh.id, "--attach", pid, check=False)
    assert fresh("eval", "6 * 7") == 42


def test_a_sandbox_without_chromium_says_what_to_boot():
    done = tool("sh", "-c", "sbx-boot | sbx-browser text | sbx-ctl stop -o error.code", check=False)
    assert done.stdout == "unsupported\n" and "examples/images" in done.stderr


@pytest.mark.parametrize("library", ["playwright-core", "puppeteer-core"])
def test_a_library_drives_the_same_browser(browser, library):
    browser.show("<title>ours</title>")
    seen = node("clients.mjs", library, browser("cdp"), browser.publish("<input>"))
    assert seen["before"] == "ours" and seen["picture"] > 1000
    assert browser("eval", "document.querySelector('input').value") == library


def test_the_endpoint_needs_its_path_and_ends_with_the_sandbox(fresh):
    record = fresh.record("cdp")
    endpoint = urlsplit(record["value"])
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Key": "A" * 22 + "==",
        "Host": "a.name",
    }

    def status(path, **more):
        connection = http.client.HTTPConnection(endpoint.hostname, endpoint.port)
        connection.request("GET", path, headers={**upgrade, **more})
        return connection.getresponse().status

    assert endpoint.hostname == "127.0.0.1" and len(endpoint.path) > 32 and record["value"] != fresh("cdp")
    tab = fresh("tabs")[0]["tab"]
    for path in (
        "/",
        "/json/version",
        f"/json/close/{tab}",
        f"/devtools/page/{tab}",
        endpoint.path[:-1] + "_",
    ):
        assert status(path) == 404
    assert (status(endpoint.path, Origin="http://evil.test"), status(endpoint.path)) == (403, 101)
    assert fresh("tabs")[0]["tab"] == tab
    assert endpoint.path not in open(f"/proc/{record['relay_pid']}/cmdline").read()
    tool("sbx-ctl", "stop", "-s", fresh.id)
    eventually(
        lambda: tool("ps", "-o", "stat=", "-p", str(record["relay_pid"]), check=False).stdout[:1] in "Z"
    )


def test_a_public_port_does_not_open_devtools_but_the_token_does(boot, browser, serve):
    gateway = serve("--template", f"web={boot.image}", *SITES)
    box = gateway.create(templateID="web")
    host, token = f"6566-{box['sandboxID']}.sbx.example", box["envdAccessToken"]
    assert json.loads(tool("sbx-browser", "-s", box["sandboxID"], "start"))["value"]
    routed = {"E2b-Sandbox-Id": box["sandboxID"], "E2b-Sandbox-Port": "6566"}
    for headers in ({"Host": host}, {"Host": host.replace("sbx.example", "localhost")}, routed):
        assert gateway.request("PUT", "/json/new", headers=headers).status == 401
    assert len(json.loads(tool("sbx-browser", "-s", box["sandboxID"], "tabs"))["value"]) == 1
    version = gateway.request("GET", "/json/version", headers={"Host": host, "X-Access-Token": token})
    scheme, advertised, path, *_ = urlsplit(json.loads(version.data)["webSocketDebuggerUrl"])
    assert (scheme, advertised) == ("ws", host)
    node(
        "clients.mjs",
        "playwright-core",
        f"ws://127.0.0.1:{gateway.port}{path}",
        browser.publish("<input>"),
        token,
        host,
    )
    assert (
        tool(
            "sbx-browser",
            "-s",
            box["sandboxID"],
            "eval",
            "document.querySelector('input').value",
            "-o",
            "value",
        )
        == "playwright-core"
    )
    tool("sbx-ctl", "stop", "-s", box["sandboxID"])
