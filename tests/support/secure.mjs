// The sites of secure.bash, on 10.77.0.3. Port 443 has HTTP/1 and 2, 8443 only HTTP/1, 80 HTTP/1 without TLS, 8080
// HTTP/2 without TLS, and 7 echoes inside TLS after a greeting. Each request is noted in "heard" as a line of JSON.
// A path that is not special is a file of "www". Port 80 also does for a proxy that gives no tunnels.
import crypto from "node:crypto";
import fs from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import tls from "node:tls";
import zlib from "node:zlib";

const ADDRESS = "10.77.0.3";
const pause = (ms) => new Promise((done) => setTimeout(done, ms));
const identity = (name) => ({ key: fs.readFileSync(`${name}.key`), cert: fs.readFileSync(`${name}.crt`) });

function note(request) {
	const { method, url, httpVersion: version, headers, socket } = request;
	const line = { method, url, version, headers, name: socket.servername, port: socket.remotePort };
	fs.appendFileSync("heard", `${JSON.stringify(line)}\n`);
}

const pages = {
	"/": (request, answer) => answer.end(`HTTP/${request.httpVersion}\n`),
	// The fields come back in a field, and in the body by pieces of ?piece bytes.
	"/fields": async (request, answer, query) => {
		const text = JSON.stringify(request.headers);
		const piece = Number(query.get("piece") ?? text.length);
		answer.setHeader("x-fields", text);
		if (request.headers["accept-encoding"]?.includes("gzip")) {
			answer.setHeader("content-encoding", "gzip");
			return answer.end(zlib.gzipSync(text));
		}
		for (let at = 0; at < text.length; at += piece) await new Promise((done) => answer.write(text.slice(at, at + piece), done));
		return answer.end();
	},
	// The credential comes back with a pause in its middle, or as 12 MiB of copies.
	"/halting": async ({ headers: { authorization } }, answer) => {
		answer.writeHead(200, { "content-length": authorization.length }).write(authorization.slice(0, -1));
		await pause(400);
		answer.end(authorization.slice(-1));
	},
	"/copies": ({ headers: { authorization } }, answer) => {
		answer.write(authorization.repeat((12 << 20) / authorization.length));
		answer.end();
	},
	"/echo": (request, answer) => {
		answer.writeHead(200);
		answer.flushHeaders?.();
		request.on("data", (data) => answer.write(data) || (request.pause(), answer.once("drain", () => request.resume())));
		request.on("end", () => (answer.addTrailers({ "x-last": request.trailers["x-last"] ?? "none" }), answer.end()));
	},
	// The second event waits until the client has shown, by asking for /release, that it has the first.
	"/events": async (request, answer) => {
		answer.writeHead(200, { "content-type": "text/event-stream" });
		answer.write("data: one\n\nword");
		await new Promise((done) => (pages["/release"] = (_, other) => other.end(done())));
		answer.end("\ndata: two\n\n");
	},
	"/zeros": async (request, answer, query) => {
		const block = Buffer.alloc(1 << 20);
		for (let left = Number(query.get("mib")); left > 0; left--) if (!answer.write(block)) await new Promise((done) => answer.once("drain", done));
		answer.end();
	},
	"/ntlm": (request, answer) => answer.writeHead(401, { "www-authenticate": "NTLM TlRMTVNTUAAC" }).end(),
	"/to": (request, answer, query) => answer.writeHead(307, { location: query.get("url") }).end(),
	"/status": (request, answer, query) => answer.writeHead(Number(query.get("is")), { "content-length": 5 }).end(),
	"/cut": async (request, answer) => {
		answer.write("half ");
		await pause(100);
		(request.stream?.session ?? request.socket).destroy(new Error("cut"));
	},
};

function serve(request, answer) {
	const { pathname, searchParams } = new URL(request.url, "http://site");
	note(request);
	request.on("error", () => {});
	if (pages[pathname]) return pages[pathname](request, answer, searchParams);
	return fs.readFile(`www${pathname}`, (error, data) => answer.writeHead(error ? 404 : 200).end(data));
}

// After its consent it echoes the bytes of each frame.
function upgrade(request, socket) {
	const key = `${request.headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`;
	note(request);
	socket.write("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
		`Sec-WebSocket-Accept: ${crypto.createHash("sha1").update(key).digest("base64")}\r\n\r\n`);
	socket.on("error", () => {}).on("data", (frame) => {
		const text = frame.subarray(6).map((byte, at) => byte ^ frame[2 + (at % 4)]);
		socket.write(Buffer.concat([Buffer.from([frame[0], text.length]), text]));
	});
}

// expired.test, stranger.test and misnamed.test each get a certificate with that fault.
const secure = {
	...identity("sites"),
	SNICallback: (name, done) => done(null, tls.createSecureContext(identity(fs.existsSync(`${name}.crt`) ? name : "sites"))),
};
const servers = {
	443: http2.createSecureServer({ ...secure, allowHTTP1: true, maxSessionMemory: 200 }, serve),
	8443: https.createServer(secure, serve),
	80: http.createServer(serve),
	8080: http2.createServer(serve),
	7: tls.createServer(secure, (socket) => (socket.on("error", () => {}).write("hello\n"), socket.pipe(socket))),
};
for (const [port, server] of Object.entries(servers)) {
	server.keepAliveTimeout = 120e3;
	server.on("upgrade", upgrade).on("sessionError", () => {});
	if (port === "80") server.on("connect", (request, socket) => socket.on("error", () => {}).end("HTTP/1.1 403 Forbidden\r\n\r\n"));
	await new Promise((done) => server.listen({ host: ADDRESS, port, backlog: 2048 }, done));
}
fs.writeFileSync("ready", "");
setTimeout(() => process.exit(), 3e6);
