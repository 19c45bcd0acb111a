"""What each provider must be able to do, with its default limits."""

import base64

from driver import Browser, png_size
from gateway import IS_VM, tool


def test_the_browser_works_and_reaches_only_what_egress_allows(browser, internet):
    assert browser.show("<title>T</title><input><img src='http://10.88.0.1/'>")["title"] == "T"
    browser("type", "input", "typed")
    assert 'value="typed"' in browser("snapshot")
    assert png_size(base64.b64decode(browser.record("screenshot")["value_b64"])) == (1280, 720)
    assert "10.88.0.1,deny" in tool("sbx-egress", "log", "-s", browser.id, "-o", "host,verdict").split()
    assert not (internet / "canary").exists()


def test_a_snapshot_has_the_open_page_or_else_the_profile(browser):
    url = browser.show("<button onclick='count++'>More</button><script>count = 40</script>")["url"]
    browser("click", "button")
    browser(
        "cookies",
        "--set",
        '[{"name": "kept", "value": "1", "url": "http://pkg.test", "expires": 4000000000}]',
    )
    if not IS_VM:
        browser("close", "--all")
    tool("fc-snap", "save", "-s", browser.id, "open")
    clone = Browser(tool("fc-snap", "restore", "open", "-o", "id"), browser.www)
    assert [cookie["name"] for cookie in clone("cookies")] == ["kept"]
    if IS_VM:
        assert clone("click", "button")["url"] == url
        assert (clone("eval", "count"), browser("eval", "count")) == (42, 41)
    tool("sbx-ctl", "stop", "-s", clone.id)


def test_the_desktop_shows_the_browser(browser, tmp_path):
    browser.desktop("start", "--size", "800x600")
    browser.show("<textarea style='position: fixed; inset: 0'></textarea>")
    browser.record("screenshot")
    browser.desktop("click", "400", "400")
    browser.desktop("type", "ok")
    browser(
        "eval",
        "while (document.querySelector('textarea').value != 'ok') await new Promise((go) => setTimeout(go, 50))",
    )
    browser.desktop("screenshot", tmp_path / "screen.png")
    assert png_size((tmp_path / "screen.png").read_bytes()) == (800, 600)
