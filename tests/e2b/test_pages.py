"""Signed URLs in a real browser."""

import json
import os
from pathlib import Path

import e2b
import pytest
from gateway import start_app, tool


@pytest.mark.skipif(not os.path.exists("/usr/bin/chromium"), reason="Chromium is not installed")
def test_a_page_uses_signed_urls_and_html_is_saved_and_not_shown(gateway):
    with e2b.Sandbox.create() as box:
        start_app(box.sandbox_id)
        name, page = "Zoë's 100%; a.html", f"http://{box.get_host(8000)}/"
        script = Path(__file__).with_name("signed.mjs")
        seen = json.loads(tool("node", script, page, box.upload_url(name), box.download_url(name)))
    assert seen == [200, "</script>", "bytes 16-24/25", 401, name, page]
