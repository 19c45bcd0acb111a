#!/bin/bash
# Node: threads, children, a server and a watcher.
set -euo pipefail

cat >main.js <<'END'
const { execFileSync } = require("child_process"), { once } = require("events"), { Worker } = require("worker_threads");
const fs = require("fs"), http = require("http"), os = require("os");
(async () => {
  const worker = new Worker("require('worker_threads').parentPort.postMessage(6 * 7)", { eval: true });
  console.log(await once(worker, "message"));
  console.log(execFileSync(process.execPath, ["-p", "fs.readFileSync(0, 'utf8').toUpperCase()"], { input: "piped" }) + "");

  const server = http.createServer((_, out) => out.end("served")).listen(0, "localhost");
  await once(server, "listening");
  const [answer] = await once(http.get({ host: "localhost", port: server.address().port, agent: false }), "response");
  console.log((await once(answer, "data")) + "");
  server.close();

  const watcher = fs.watch(".");
  fs.writeFileSync("made", "text");
  console.log((await once(watcher, "change"))[1]);
  watcher.close();
  await fs.promises.copyFile("made", "copied");
  console.log(fs.statSync("copied").size, os.cpus().length > 0, typeof os.userInfo().username, "lo" in os.networkInterfaces());
  // As doubles, large inode numbers run together, and a tar then takes different files for links to one.
  const programs = ["cat", "cp", "ls", "mv", "rm", "sed"].map((name) => fs.statSync(`/bin/${name}`).ino);
  console.log(new Set(programs).size, programs.every(Number.isSafeInteger));
})();
END
node main.js
