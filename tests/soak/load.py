"""Runs the lifecycles in several workers, takes the state apart again, and prints the counts."""

import http.server
import multiprocessing
import multiprocessing.connection
import os
import sys
import time

import deck
import history
import kinds
import lifecycle
import processes
from lifecycle import SEED, Damage, Failure, Lifecycle, counts, same

COUNT = int(os.environ["SOAK_COUNT"])
# run.sh makes this file when it gets TERM.
STOP = "scratch/stop"
PROGRESS_SECONDS = 60
MAX_FAILURES = 20
HEADINGS = (
    "lifecycles",
    "disturbed",
    "ends",
    "kills that hit",
    "full disks",
    "faults met",
    "reasons checked",
    "snapshots verified and restored",
)

next_number, failures = multiprocessing.Value("i"), multiprocessing.Value("i")


class Pages(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        data = kinds.data_of(self.path[1:])
        self.send_response(200)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    def server_bind(self):
        """The usual one looks its own name up."""
        self.socket.bind(self.server_address)

    def handle_error(self, *_):
        """Its clients get killed."""


def add_failures(number: int) -> None:
    with failures.get_lock():
        failures.value += number


def audit(ends: history.Ends) -> None:
    for line in ends.check(next_number.value):
        print(f"FAILED: {line}", flush=True)
        add_failures(1)


def work(results: multiprocessing.connection.Connection) -> None:
    """Sends the counts of each lifecycle as it ends."""
    processes.adopt_orphans()
    counts.clear()
    ends = history.Ends()
    while failures.value < MAX_FAILURES and not os.path.exists(STOP):
        with next_number.get_lock():
            number = next_number.value
            next_number.value += 1
        if number >= COUNT:
            break
        kind, fault = deck.plan(number)
        life = Lifecycle(f"life{number}", kind.__name__, fault)
        end = life.run(kind)
        counts["lifecycles", kind.__name__] += 1
        counts["ends", end] += 1
        counts[
            "disturbed", "by a kill" if life.killed else "by a full disk" if life.was_full() else "not"
        ] += 1
        if end == "failed":
            add_failures(1)
        else:
            ends.add(number, life)
        if ends.due(number):
            audit(ends)
        results.send(dict(counts))
        counts.clear()
    audit(ends)
    results.send(dict(counts))


def summed(heading: str) -> int:
    return sum(n for (group, _), n in counts.items() if group == heading)


def show_progress(seconds: float) -> None:
    print(
        f"soak: {summed('lifecycles')} of {COUNT} after {seconds:.0f} s: kills {summed('kills that hit')},",
        f"damaged objects {summed('damaged objects')}, failures {failures.value}",
        file=sys.stderr,
        flush=True,
    )


def run_workers() -> float:
    """Each starts without children, as it must to tell its own. Returns the seconds that they took."""
    workers, began, stopping = {}, time.monotonic(), False
    for _ in range(int(os.environ["SOAK_WORKERS"])):
        ours, theirs = multiprocessing.Pipe(duplex=False)
        workers[ours] = multiprocessing.get_context("fork").Process(target=work, args=(theirs,))
        workers[ours].start()
        theirs.close()
    shown = began
    while workers:
        for results in multiprocessing.connection.wait(list(workers), timeout=1):
            try:
                counts.update(results.recv())
            except EOFError:
                worker = workers.pop(results)
                worker.join()
                if worker.exitcode != 0:
                    print(f"FAILED: a worker ended with status {worker.exitcode}", flush=True)
                    add_failures(1)
        was_stopping, stopping, now = stopping, os.path.exists(STOP), time.monotonic()
        if stopping != was_stopping or now - shown >= PROGRESS_SECONDS:
            show_progress((shown := now) - began)
    return time.monotonic() - began


def set_up(life):
    """The anchor is a snapshot, and a sandbox in a pool, that must outlast all that happens to the others."""
    if lifecycle.IS_VM:
        life.call("sbx-image", "kernel", os.environ["SOAK_KERNEL"])
    sandbox = kinds.write(life, kinds.boot(life))
    life.call("fc-snap", "save", "-s", sandbox, "anchor")
    kinds.stop(life, sandbox)
    # A full disk on the host ends even an idle sandbox that has a loop device.
    no_loop = ["--disk", "0"] * (lifecycle.PROVIDER in ("ns", "gvisor"))
    life.call("sbx-pool", "fill", "anchor", "-n1", "--from", "anchor", *no_loop)


def take_anchor(life: Lifecycle) -> None:
    [member] = kinds.start(life, "sbx-pool", "take", "anchor", "--no-fallback")
    kinds.check(life, member["id"], member["parent"])
    kinds.stop(life, member["id"])


def wind_down(life):
    """It removes by name only what should be there, so that the rest shows as leaks."""
    life.call("sbx-pool", "drain", "anchor")
    life.call("sbx-ctl", "gc")
    for name in sorted({"anchor", *kinds.SHELF} & set(life.insist("fc-snap", "list", "-o", "name"))):
        kinds.inspect(life, name)
        life.call("fc-snap", "remove", name)
    # gVisor may try the host image, to find out why a start has failed.
    for name in "default", "host":
        if os.path.lexists(f"{life.home}/images/{name}"):
            life.call("sbx-image", "remove", name)
    life.call("sbx-ctl", "gc")
    same("list of sandboxes", life.insist("sbx-ls", "-o", "id"), [])


def report(seconds: float) -> None:
    each = f"{seconds:.0f} s, {1000 * seconds / max(summed('lifecycles'), 1):.1f} ms for each lifecycle"
    print(f"soak: {lifecycle.PROVIDER}, account {os.environ['SOAK_ACCOUNT']}, seed {SEED}, {each}")
    for heading in HEADINGS:
        items = sorted((name, n) for (group, name), n in counts.items() if group == heading and n)
        together = f" {summed(heading)}" * (heading in ("lifecycles", "kills that hit"))
        print(f"{heading}{together}:", ", ".join(f"{name} {n}" for name, n in items))
    print(f"damaged objects: {summed('damaged objects')}")
    print(f"failures: {failures.value}")


def passes(steps: deck.Kind, life: Lifecycle) -> bool:
    try:
        steps(life)
    except Failure as failure:
        print(f"FAILED: {failure}", flush=True)
        counts["damaged objects", ""] += isinstance(failure, Damage)
        add_failures(1)
        return False
    return True


def main():
    server = multiprocessing.get_context("fork").Process(
        target=lambda: Server(kinds.SERVER, Pages).serve_forever(), daemon=True
    )
    server.start()
    seconds = 0.0
    if passes(set_up, Lifecycle("first", "set up")):
        seconds = run_workers()
        passes(take_anchor, Lifecycle("last", "wind down"))
        passes(wind_down, Lifecycle("last", "wind down"))
    report(seconds)
    return failures.value != 0


sys.exit(main())
