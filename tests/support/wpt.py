"""wpt.py DIR prints the web platform's cases as records, with the host to expect in "expected"."""

import json
import re
import sys


def load(name):
    with open(f"{sys.argv[1]}/{name}.json") as file:
        return [case for case in json.load(file) if isinstance(case, dict)]


def emit(kind, url, host):
    # A lone surrogate reaches a browser's parser as U+FFFD.
    url = url.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    print(json.dumps({"kind": kind, "url": url, "expected": host}))


for case in load("urltestdata"):
    start = re.sub("[\t\n\r]", "", re.sub("^[\0- ]+", "", case["input"]))
    if case["base"] is None and re.match("(?i)(https?|wss?):", start):
        emit("url", case["input"], case.get("hostname"))
for case in load("toascii"):
    emit("domain", f"https://{case['input']}/x", case["output"])
