"""Pages that try to break the tool, and a sandbox that only pretends to have a browser."""

import json

import pytest
from driver import PATIENCE
from gateway import inside, tool

NASTY = "'\"`);}]</script>${alert(1)}\\ \u2028"


def test_selectors_and_text_are_never_source(browser):
    browser.show("<input><button>b</button><script>onclick = () => clicked = true; clicked = false</script>")
    browser("eval", "(text) => void (document.querySelector('button').textContent = text)", "--arg", NASTY)
    browser("type", "input", NASTY)
    browser.fails("invalid", "not a valid selector", "click", "'); clicked = true; ('")
    assert browser("eval", "[document.querySelector('input').value, clicked]") == [NASTY, False]
    browser("click", "text=" + NASTY)
    assert browser("eval", "clicked")


def test_a_page_cannot_change_what_the_verbs_run(browser):
    browser.show("""<title>true</title><img name=title><img name=querySelectorAll><button>Real</button><script>
        JSON.stringify = Document.prototype.querySelectorAll = Element.prototype.getClientRects = () => { throw 1 };
        Object.defineProperty(HTMLElement.prototype, "innerText", { get: () => "forged" });
        Object.prototype.obstacle = "forged"</script>""")
    assert browser("click", "button")["title"] == "true" and browser("text", "button") == "Real"


def test_markers_nul_and_lone_surrogates_are_text(browser):
    marker = '"}\n{"id":1,"error":{"code":"x"}}\r\n\r\n@0000-1 button "Pay"\x1b[2J'
    browser.show("<pre id=p></pre><button id=b></button>")
    browser(
        "eval",
        "(m) => void (document.title = p.textContent = b.ariaLabel = m + '\\0|\\ud800|\\udc00😀\\\\ud800')",
        "--arg",
        marker,
    )
    expected = marker + "\0|\ufffd|\ufffd😀\\ud800"
    assert browser("text", "#p") == browser("eval", "p.textContent") == expected
    assert "\ufffd😀" in browser("html") and "\ufffd😀" in browser("wait")["title"] and browser("tabs")
    assert not any(
        line.strip().startswith("@0000-1") or "\x1b" in line for line in browser("snapshot").split("\n")
    )
    said = browser.fails(
        "invalid", "Error", "eval", "throw new Error('\\x1b[2J' + p.textContent.repeat(1e5))"
    )
    assert "\x1b" not in said["error"]["message"]
    browser.fails("corrupt", "NUL in a key", "eval", "({ 'a\\0b': 1 })")
    browser.fails("limit", "deeper", "eval", "Array(40).fill().reduce((inner) => [inner], 1)")
    assert browser("eval", "1") == 1


def test_fifty_megabytes_are_cut_or_refused(browser):
    browser.show("<p id=p hidden></p><script>p.textContent = 'é'.repeat(5e7)</script>")
    for verb in ("text", "html"):
        record = browser.record(verb, "#p", "--max-size", "64K")
        assert record["truncated"] and 65535 <= len(record["value"].encode()) <= 65536
    browser.fails("limit", "--max-size", "eval", "'x'.repeat(5e7)")
    browser.fails("limit", "64 MiB", "eval", "p.textContent.slice(0, 12e6)")
    assert browser("eval", "p.textContent.length") == 5e7


def test_a_dialog_is_an_error_unless_it_is_accepted(browser):
    browser.show("""<button id=c onclick="said = confirm('Sure? ' + 'x'.repeat(1e6))">C</button>
        <button id=p onclick="said = prompt('Name?', 'default')">P</button><script>onbeforeunload = () => "stay"</script>""")
    record = browser.fails("denied", "confirm: Sure? xxx", "click", "#c")
    assert record["dialogs"][0]["type"] == "confirm" and browser("eval", "said") is False
    for words, said in [
        (["#c", "--accept"], True),
        (["#p", "--accept"], "default"),
        (["#p", "--answer", "me"], "me"),
    ]:
        assert len(browser.record("click", *words)["dialogs"]) == 1 and browser("eval", "said") == said
    browser.fails(
        "denied", "alert: at once", "goto", browser.publish("<script>alert('at once')</script><p>after")
    )
    browser("wait", "p")


def test_a_dialog_between_calls_costs_no_page(browser):
    browser.show("<script>said = 'nothing'</script>")
    browser.between_calls("said = confirm('later')")
    assert browser("eval", "said") is False and len(browser("tabs")) == 1


def test_endless_dialogs_and_scripts_are_stopped(browser):
    browser.show(
        "<button id=loop onclick='for (;;);'>L</button><button id=nag onclick='for (;;) alert(1)'>N</button><script>kept = 1</script>"
    )
    browser.times_out("was stopped", "eval", "for (;;);")
    browser.times_out("was stopped", "click", "#loop")
    browser.times_out("did not finish", "eval", "new Promise(() => {})")
    assert browser("eval", "kept") == 1
    browser.fails("denied", "dialog", "click", "#nag", timeout="10s")
    assert browser.show("<title>next</title>")["title"] == "next"
    browser.times_out(
        "", "goto", browser.publish("<script>setInterval(() => { for (;;); }); for (;;);</script>")
    )
    assert browser.show("<title>next</title>")["title"] == "next"


def test_a_script_that_hangs_between_calls_costs_its_tab(browser):
    browser.show("")
    browser.between_calls("for (;;);")
    browser.times_out("replaced by a blank one", "text")
    assert [tab["url"] for tab in browser("tabs")] == ["about:blank"]
    assert browser.show("<title>next</title>")["title"] == "next"


def test_a_crashed_tab_is_an_error_and_then_a_blank_one(browser):
    browser.show("<script>document.cookie = 'kept=1'</script>")
    inside(browser.id, "kill -9 $(grep -al '[-]-type=renderer' /proc/[0-9]*/cmdline | cut -d / -f 3)")
    browser.fails("disconnected", "crashed", "text")
    browser.show("")
    browser.fails(
        "disconnected", "crashed", "eval", "for (const all = []; ; ) all.push(new Array(1e7).fill(1.5))"
    )
    browser.show("")
    assert "kept=1" in browser("eval", "document.cookie") and len(browser("tabs")) == 1


def answer(body):
    return f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}"


TAB = answer('[{"type": "page", "id": "AB"}]')
UPGRADED = TAB + "HTTP/1.1 101 OK\r\n\r\n"
PRETENCES = {
    "no HTTP": ("hello\n\n", "", "corrupt"),
    "an endless head": ("", "x", "corrupt"),
    "a huge list": ("HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n", "x", "limit"),
    "an id that is a request": ("", answer('[{"type": "page", "id": "A HTTP/1.1\\r\\n"}]'), "corrupt"),
    "a new tab whose id is a path": ("", answer('{"id": "/"}'), "corrupt"),
    "a huge frame": (UPGRADED + "\x81\x7f\x7f" + "\xff" * 7, "x", "limit"),
    "endless pings": (UPGRADED, "\x89\x00", "disconnected"),
    "endless events": (UPGRADED, '\x81\x0e{"method":"x"}', "timeout"),
}


@pytest.mark.parametrize("pretence", PRETENCES)
def test_a_false_browser_gets_an_error(fresh, pretence):
    first, forever, code = PRETENCES[pretence]
    server = f"""import socket, time
server, kept = socket.create_server(("127.0.0.1", 6566)), []
print(flush=True)
while True:
    kept.append(server.accept()[0])
    try:
        if len(kept) > 1:
            continue
        kept[-1].sendall({first.encode("latin-1")!r})
        while {bool(forever)}:
            kept[-1].sendall({forever.encode("latin-1")!r} * 4096)
    except OSError:
        pass"""
    tool("sbx-exec", "-s", fresh.id, "-c", '{ python3 -IS -c "$0" 2>&1 & } | head -n 1', server)
    timeout = "1s" if code == "timeout" else PATIENCE
    done = tool("sbx-browser", "-s", fresh.id, "--timeout", timeout, "text", check=False)
    assert done.returncode == 1 and json.loads(done.stdout)["error"]["code"] == code, done.stderr
