"""Teams: their keys, and that each sees only its own sandboxes."""

import json
import re
import shutil
from pathlib import Path

import e2b
import pytest
from gateway import eventually, inside, start_app, state_of, tool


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


def routes():
    """Read from the program, so that none can be left out."""
    program = Path(shutil.which("sbx-serve")).read_bytes()
    found = re.findall(rb"(GET|HEAD|POST|PUT|PATCH|DELETE) (/[A-Za-z0-9/{}._-]+)\0", program)
    return sorted({(method.decode(), path.decode()) for method, path in found})


def test_no_route_shows_or_changes_another_teams_sandbox(gateway, other_key):
    first, other, absent = gateway, gateway.with_key(other_key), "a" * 20
    assert {("DELETE", "/sandboxes/{}"), ("POST", "/sandboxes/{}/fork"), ("GET", "/metrics")} < set(routes())
    for owner, stranger in (first, other), (other, first):
        boxes = [owner.create(metadata={"mark": "confidential"})["sandboxID"] for _ in range(2)]
        assert owner.api("POST", f"/sandboxes/{boxes[1]}/pause").status == 204
        before = tool("sbx-ls"), tool("fc-snap", "list")
        for box in boxes:
            for method, path in routes():
                if "/sandboxes/{}" in path:
                    theirs, nobodys = (
                        stranger.api(method, path.replace("{}", each), {"timeout": 1})
                        for each in (box, absent)
                    )
                    assert theirs.status == 404, (method, path)
                    assert theirs.data == nobodys.data.replace(absent.encode(), box.encode())
                    continue
                for query in "", f"?sandbox_ids={box}", f"?sandboxID={box}", "?metadata=mark%3Dconfidential":
                    answer = stranger.api(method, path.replace("{}", box) + query)
                    assert b"confidential" not in answer.data, (method, path)
                    assert answer.status >= 400 or box.encode() not in answer.data, (method, path)
        assert (tool("sbx-ls"), tool("fc-snap", "list")) == before
        assert {each["sandboxID"] for each in owner.api("GET", "/v2/sandboxes").json} == set(boxes)
        assert boxes[0].encode() in owner.api("GET", "/metrics").data
        assert b'sbx_sandboxes{state="paused"} 0' in stranger.api("GET", "/metrics").data
        assert [owner.api("DELETE", f"/sandboxes/{box}").status for box in boxes] == [204, 204]


def test_the_sdk_cannot_reach_what_the_tools_made_with_another_teams_key(gateway, other_key):
    box = tool("sbx-boot", "-o", "id")
    with pytest.raises(e2b.NotFoundException):
        e2b.Sandbox.connect(box, api_key=other_key)
    assert not e2b.Sandbox.kill(box, api_key=other_key) and state_of(box) == "running"
    assert e2b.Sandbox.list(api_key=other_key).next_items() == []
    assert e2b.Sandbox.kill(box)


def test_an_idempotency_key_is_each_teams_own(gateway, other_key):
    def create(client):
        return client.api("POST", "/v2/sandboxes", {"templateID": "base"}, **{"Idempotency-Key": "k"}).json

    other = gateway.with_key(other_key)
    ours, theirs = create(gateway), create(other)
    assert ours["sandboxID"] != theirs["sandboxID"]
    assert (create(gateway), create(other)) == (ours, theirs)


def test_a_sandbox_has_its_team_from_its_first_event_whatever_its_origin(gateway, team):
    made = team()
    client, name = gateway.with_key(made["key"]), made["team"]
    forged = {"team": "default", "gateway.team": "default"}
    parent = client.create(metadata=forged, envVars={"team": "default"})["sandboxID"]
    image = tool("sbx-ls", parent, "-o", "image")
    tool("sbx-pool", "fill", "warm", "-n", "1", "-i", image)
    boxes = [
        parent,
        client.create(templateID="warm")["sandboxID"],
        client.api("POST", f"/sandboxes/{parent}/fork").json[0]["sandbox"]["sandboxID"],
        tool("sbx-fork", "-s", parent, "-o", "id"),
        tool("sbx-boot", "--team", name, "-o", "id"),
    ]
    assert client.api("POST", "/v2/sandboxes", {"templateID": "base", "team": "default"}).status == 400
    assert client.api("POST", f"/sandboxes/{parent}/pause").status == 204
    gateway.kill()
    gateway.start()
    assert client.api("POST", f"/sandboxes/{parent}/connect").status == 201
    ours = gateway.create(templateID="warm", metadata={"team": name})["sandboxID"]

    assert [each["sandboxID"] for each in gateway.api("GET", "/v2/sandboxes").json] == [ours]
    assert {each["sandboxID"] for each in client.api("GET", "/v2/sandboxes").json} == set(boxes)
    assert set(tool("sbx-ls", "--team", name, "-o", "id").split()) == set(boxes)
    assert [b'pool="warm"' in each.api("GET", "/metrics").data for each in (gateway, client)] == [True, False]
    e2b.Sandbox.connect(parent, api_key=made["key"]).commands.run("true")
    assert client.api("DELETE", f"/sandboxes/{parent}").status == 204

    assert set(tool("sbx-log", *boxes, "-o", "team").split()) == {name}
    assert set(tool("sbx-log", ours, "-o", "team").split()) == {"default"}
    assert set(tool("sbx-log", "--team", name, "-o", "id").split()) == set(boxes)
    events = set(tool("sbx-log", parent, "-o", "event").split())
    assert events == {"start", "snapshot", "pause", "resume", "command", "exit", "end"}


def test_the_access_log_has_the_team_and_the_keys_id(gateway, team):
    made = team()
    box = gateway.with_key(made["key"]).create()
    assert gateway.envd(box, "POST", "/process.Process/List", {}).status == 200
    assert gateway.api("DELETE", f"/sandboxes/{box['sandboxID']}").status == 404
    assert health(gateway, "wrong") == 401

    def entries():
        lines = [json.loads(line) for line in gateway.log.read_text().splitlines() if line[0] == "{"]
        return len(lines) == 4 and {each["status"]: each for each in lines}

    logged = eventually(entries)
    assert (logged[201]["team"], logged[201]["key"]) == (made["team"], made["id"])
    assert logged[200]["team"] == made["team"] and "key" not in logged[200]
    assert (logged[404]["team"], logged[404]["id"]) == ("default", box["sandboxID"])
    assert "team" not in logged[401] and made["key"] not in gateway.log.read_text()
