"""Teams: their keys, and that each sees only its own sandboxes."""

import json

from gateway import inside, start_app, tool


def health(gateway, key):
    return gateway.request("GET", "/health", headers={"X-API-Key": key}).status


def test_a_key_works_from_its_making_until_it_is_revoked_and_is_stored_nowhere(gateway, home):
    first, second = (json.loads(tool("sbx-key", "create", "lab")) for _ in range(2))
    assert [health(gateway, each["key"]) for each in (first, second)] == [204, 204]
    assert f"{first['id']},lab" in tool("sbx-key", "list", "-o", "id,team").split()
    assert first["key"] not in tool("sbx-key", "list")
    assert tool("grep", "-rF", first["key"][4:], home, check=False).returncode == 1
    for near in first["key"][:-1], first["key"] + "0", first["key"].upper(), first["id"]:
        assert health(gateway, near) == 401

    assert tool("sbx-key", "revoke", first["id"], "-o", "state") == "revoked"
    assert [health(gateway, key) for key in (first["key"], second["key"], gateway.key)] == [401, 204, 204]
    assert second["key"] not in tool("sbx-key", "revoke", second["key"])
    assert health(gateway, second["key"]) == 401
    again = tool("sbx-key", "revoke", second["key"], check=False)
    assert again.returncode == 1 and "no such key" in again.stderr and second["key"] not in again.stdout


def test_bad_input_makes_no_key(home):
    before = tool("sbx-key", "list")
    for words, status, cause in (
        (["create", "../up"], 1, "is not a name"),
        (["create"], 2, "TEAM is missing"),
        (["create", "a", "--memory", "much"], 2, "--memory"),
        (["create", "a", "--sandboxes", "-1"], 2, "--sandboxes"),
        (["create", "a", "--lifetime", "0"], 2, "the least is 1s"),
        (["quota", "--paused", "1"], 2, "TEAM is missing"),
        (["list", "--paused", "1"], 2, "--paused"),
        (["revoke", "../secrets/seed"], 1, "hex digits"),
    ):
        refused = tool("sbx-key", *words, check=False)
        assert refused.returncode == status and cause in refused.stderr, words
    assert tool("sbx-key", "list") == before


def test_no_teams_key_reaches_an_application(gateway, other_key):
    box = gateway.create()["sandboxID"]
    start_app(box)
    foreign = "e2b_" + "1" * 64
    headers = {"Host": f"8000-{box}.localhost", "Cookie": f"a=e2b_{other_key}0; b", "X-Own": foreign}
    assert gateway.request("GET", "/", headers=headers).status == 200
    heard = inside(box, "cat ~/heard")
    assert foreign in heard and other_key not in heard
