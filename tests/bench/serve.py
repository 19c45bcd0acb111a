"""serve.py FILE measures sbx-serve. Each line is WORK, its milliseconds, PEER, the peer's, and the target."""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time

import e2b
from gateway import Gateway, peak_mib, tool

CLIENTS = int(os.environ.get("SBX_BENCH_CLIENTS", "1000"))
COMMAND = ["/bin/bash", "-l", "-c", "true"]


def race(rounds, *runners, prepare=lambda: None):
    times = [[] for _ in runners]
    for _ in range(rounds):
        for runner, own in zip(runners, times):
            prepare()
            began = time.perf_counter()
            runner()
            own.append((time.perf_counter() - began) * 1000)
    return map(statistics.median, times)


def shell(script):
    return lambda: subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.DEVNULL)


def life_cycle(gateway, internet):
    def over_http():
        box = gateway.create(allow_internet_access=internet)
        events = gateway.stream(
            box, "/process.Process/Start", {"process": {"cmd": COMMAND[0], "args": COMMAND[1:]}}
        )
        assert events[-2]["event"]["end"]["exitCode"] == 0
        assert gateway.api("DELETE", f"/sandboxes/{box['sandboxID']}").status == 204

    def through_sdk():
        with e2b.Sandbox.create(allow_internet_access=internet) as box:
            box.commands.run("true")

    egress = "sbx-egress on --allow '*' |" if internet else ""
    tools = shell(f"sbx-boot -i host | {egress} sbx-exec -- {' '.join(COMMAND)} | sbx-ctl stop")
    http, sdk, theirs = race(100, over_http, through_sdk, tools)
    kind = "network" if internet else "no network"
    print(f"life over HTTP: {kind},{http},the tools,{theirs},2")
    print(f"life by the SDK: {kind},{sdk},the tools,{theirs},")


async def client(number, everyone):
    box = await e2b.AsyncSandbox.create(request_timeout=300)
    command = await box.commands.run("read -r name; cat $name", background=True, stdin=True, timeout=300)
    await box.files.write("f", str(number) * 10_000)
    await everyone.wait()
    await box.commands.send_stdin(command.pid, "f\n")
    assert (await command.wait()).stdout == await box.files.read("f") == str(number) * 10_000
    assert await box.kill()


async def crowd(gateway):
    """All have a sandbox and a running command at one moment. The SDK may retry, so the log is read too."""
    everyone, start = asyncio.Barrier(CLIENTS), os.path.getsize(gateway.log)
    await asyncio.wait_for(asyncio.gather(*(client(n, everyone) for n in range(CLIENTS))), 600)
    with open(gateway.log) as log:
        log.seek(start)
        statuses = [json.loads(line)["status"] for line in log]
    errors = sum(not 200 <= status < 300 for status in statuses)
    figures = f"{len(statuses)} requests, {errors} errors, {peak_mib(gateway):.1f} MiB RSS"
    print(f"{CLIENTS} SDK clients at once: {figures}  (target: none, under 150)", file=sys.stderr)


def drain(stream, original):
    block = bytearray(1 << 20)
    assert sum(iter(lambda: stream.readinto(block), 0)) == os.path.getsize(original)


def transfers(gateway, path):
    box = gateway.create()
    name, token = box["sandboxID"], box["envdAccessToken"]
    curl = f"curl -fsS '{gateway.url}/files?path=/tmp/f' -H 'E2b-Sandbox-Id: {name}' -H 'X-Access-Token: {token}'"

    def clear():
        tool("sbx-exec", "-s", name, "--", "rm", "-f", "/tmp/f")
        os.sync()

    uploads = f"{curl} -X POST -T {path}", f"{curl} -F file=@{path}", f"sbx-fs write -s {name} /tmp/f <{path}"
    plain, multipart, theirs = race(9, *map(shell, uploads), prepare=clear)
    print(f"upload of 1 GiB,{plain},sbx-fs write,{theirs},2")
    print(f"the same in multipart,{multipart},sbx-fs write,{theirs},2")
    ours, theirs = race(9, shell(f"{curl} | cat"), shell(f"sbx-fs read -s {name} /tmp/f | cat"))
    print(f"download of 1 GiB by curl,{ours},sbx-fs read,{theirs},2")

    def over_http():
        connection = gateway.connect()
        connection.request(
            "GET", "/files?path=/tmp/f", headers={"E2b-Sandbox-Id": name, "X-Access-Token": token}
        )
        drain(connection.getresponse(), path)

    def from_tool():
        with subprocess.Popen(["sbx-fs", "read", "-s", name, "/tmp/f"], stdout=subprocess.PIPE) as reader:
            drain(reader.stdout, path)

    ours, theirs = race(9, over_http, from_tool)
    print(f"the same into a program,{ours},sbx-fs read,{theirs},2")


def main():
    gateway = Gateway("access.log", "--max-sandboxes", str(2 * CLIENTS))
    try:
        for internet in False, True:
            life_cycle(gateway, internet)
        transfers(gateway, sys.argv[1])
        asyncio.run(crowd(gateway))
    finally:
        gateway.kill()


if __name__ == "__main__":
    main()
