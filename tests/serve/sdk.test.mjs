// The JavaScript SDK against the gateway that the environment names.
import assert from "node:assert/strict";
import { on, once } from "node:events";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

const require = createRequire(`${process.env.SBX_TEST_SDK}/`);
const { Sandbox, Secret, Volume, AuthenticationError } = require(process.env.SBX_TEST_RELEASE);
const WebSocket = require("ws");
const url = process.env.E2B_API_URL;
const hasPython = process.env.SBX_PROVIDER === "ns";
let box;

async function eventually(condition) {
  for (const deadline = Date.now() + 60_000; !(await condition()); await sleep(50)) {
    assert.ok(Date.now() < deadline, "never came true");
  }
}

const output = async (sandbox, script) => (await sandbox.commands.run(script)).stdout;

before(async () => {
  const network = { allowPublicTraffic: false };
  box = await Sandbox.create({ metadata: { "a b": "c&d" }, envs: { A: "b" }, network });
});
after(() => box.kill());

test("commands, input and signals", async () => {
  assert.equal(await output(box, "echo $A $PWD"), "b /home/user\n");
  await assert.rejects(box.commands.run("echo no >&2; exit 3"), { exitCode: 3, stderr: "no\n" });
  const cat = await box.commands.run("cat", { background: true, stdin: true });
  await cat.disconnect();
  const again = await box.commands.connect(cat.pid);
  await box.commands.sendStdin(cat.pid, "é\n");
  await box.commands.closeStdin(cat.pid);
  assert.equal((await again.wait()).stdout, "é\n");
  const sleeper = await box.commands.run("sleep 1000", { background: true });
  assert.deepEqual((await box.commands.list()).map((each) => each.pid), [sleeper.pid]);
  assert.equal(await sleeper.kill(), true);
  await assert.rejects(sleeper.wait(), { exitCode: -1 });
  assert.equal(await box.commands.kill(999999), false);
});

test("a terminal", async () => {
  let seen = "";
  const terminal = await box.pty.create({ cols: 80, rows: 24, onData: (data) => (seen += Buffer.from(data)) });
  // Before each prompt, readline reads the size and writes it back, which would undo a resize in between.
  await box.pty.sendInput(terminal.pid, Buffer.from("echo $((6*7))th; read -r _; stty size; exit\n"));
  await eventually(() => seen.includes("42th"));
  await box.pty.resize(terminal.pid, { cols: 111, rows: 31 });
  await box.pty.sendInput(terminal.pid, Buffer.from("\n"));
  await terminal.wait();
  assert.match(seen, /31 111/);
});

test("files, uploads, a watcher and signed URLs", async () => {
  const events = [];
  assert.equal(await box.files.makeDir("d"), true);
  const watcher = await box.files.watchDir("d", (event) => events.push(`${event.type} ${event.name}`));
  await box.files.write([{ path: "d/a", data: "one" }, { path: "d/empty", data: "" }]);
  await box.files.write("d/zipped", "z".repeat(99_999), { gzip: true });
  await box.files.write("d/streamed", new Blob(["in a stream"]).stream());
  await eventually(() => events.includes("write streamed"));
  await watcher.stop();
  assert.deepEqual((await box.files.list("d")).map((each) => each.size), [3, 0, 11, 99_999]);
  assert.equal(await box.files.read("d/empty"), "");
  assert.equal((await box.files.rename("d/a", "b")).path, "/home/user/b");
  assert.equal((await box.files.getInfo("b")).owner, "user");
  await box.files.remove("d");
  assert.equal(await box.files.exists("d"), false);

  const form = new FormData();
  form.append("file", "signed");
  await fetch(await box.uploadUrl("s"), { method: "POST", body: form });
  assert.equal(await (await fetch(await box.downloadUrl("s", { useSignatureExpiration: 600 }))).text(), "signed");
});

test("info, list, timeout, metrics, pause and connect", async () => {
  await box.setTimeout(900_000);
  const [listed, ...others] = await Sandbox.list({ query: { metadata: { "a b": "c&d" } } }).nextItems();
  assert.deepEqual([listed.sandboxId, others], [box.sandboxId, []]);
  assert.ok(listed.endAt - Date.now() > 800_000);
  assert.ok((await box.getMetrics())[0].memTotal > 0);
  assert.deepEqual([await box.pause(), await box.pause(), await box.isRunning()], [true, false, false]);
  assert.equal((await box.getInfo()).state, "paused");
  assert.equal((await Sandbox.connect(box.sandboxId)).trafficAccessToken, box.trafficAccessToken);
  assert.equal(await output(box, "echo awake"), "awake\n");
});

test("forks, snapshots and their tokens", async () => {
  await box.files.write("kept", "yes");
  const [child] = await box.fork();
  const { snapshotId } = await box.createSnapshot();
  const clone = await Sandbox.create(snapshotId, { lifecycle: { onTimeout: "pause", autoResume: true } });
  assert.deepEqual(await box.listSnapshots().nextItems(), [{ snapshotId, names: [snapshotId] }]);
  await clone.setTimeout(1000);
  await eventually(async () => (await clone.getInfo()).state === "paused");

  for (const envdAccessToken of [undefined, "0".repeat(64), box.envdAccessToken]) {
    const stranger = new Sandbox({ sandboxId: clone.sandboxId, envdVersion: "0.6.4", envdAccessToken });
    await assert.rejects(stranger.commands.run("rm kept"), AuthenticationError);
  }
  assert.equal((await clone.getInfo()).state, "paused");
  assert.deepEqual([await child.files.read("kept"), await clone.files.read("kept")], ["yes", "yes"]);

  const cut = await child.commands.run("sleep 1000", { background: true });
  assert.deepEqual([await child.kill(), await clone.kill(), await clone.kill()], [true, true, false]);
  await assert.rejects(cut.wait(), /killed or reached its end of life/);
  assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false]);
});

test("network rules", async () => {
  const get = () => output(box, "busybox wget -qO- http://pkg.test/ || true");
  assert.equal(await get(), "site 10.77.0.1\n");
  await box.updateNetwork({ denyOut: ["0.0.0.0/0"], allowOut: ["other.test"] });
  assert.equal(await get(), "");
});

test("a WebSocket to a private port", { skip: !hasPython && "the image has no Python" }, async () => {
  await box.files.write("app.py", readFileSync("../support/app.py", "utf8"));
  const app = await box.commands.run("/usr/bin/python3 -IS app.py", { background: true });
  const headers = { "E2b-Sandbox-Id": box.sandboxId, "E2b-Sandbox-Port": "8000" };
  const open = (more) => new WebSocket(`${url.replace("http", "ws")}/socket`, { headers: { ...headers, ...more } });
  const token = { "e2b-traffic-access-token": box.trafficAccessToken };
  await eventually(async () => (await fetch(url, { headers: { ...headers, ...token } })).ok);
  await assert.rejects(once(open({}), "open"), /403/);

  const socket = open(token);
  const heard = on(socket, "message");
  assert.equal(`${(await heard.next()).value[0]}`, "first");
  socket.send("again");
  assert.equal(`${(await heard.next()).value[0]}`, "again");
  const closed = once(socket, "close");
  await app.kill();
  await closed;
});

test("volumes and secrets", { skip: !hasPython && "a second and third sandbox are slow here" }, async () => {
  process.env.E2B_VOLUME_API_URL = url;
  const volume = await Volume.create("from-javascript");
  assert.equal((await volume.writeFile("/a/b", "text", { force: true, mode: 0o640 })).mode, 0o640);
  assert.equal(await volume.readFile("/a/b"), "text");
  assert.deepEqual((await volume.list("/a")).map((each) => each.path), ["/a/b"]);
  const other = await Sandbox.create({ volumeMounts: { "/v": volume } });
  assert.equal(await output(other, "cat /v/a/b"), "text");
  await other.kill();
  assert.ok(await Volume.destroy(volume.volumeId));

  await Secret.create("Token", "first");
  assert.equal((await Secret.update("token", "second")).version, 2);
  assert.ok(await Secret.destroy("token"));
});
