"""Runs the lifecycles in several workers, takes the state apart again, and prints the counts."""

import collections
import http.server
import multiprocessing
import os
import random
import sys
import time

import kinds
import lifecycle
import processes
from lifecycle import Failure, Lifecycle, counts, same

COUNT, SEED = int(os.environ["SOAK_COUNT"]), os.environ["SOAK_SEED"]
MAX_FAILURES = 20
HEADINGS = (
    "lifecycles",
    "disturbed",
    "ends",
    "kills that hit",
    "full disks",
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


def chosen_kinds():
    wanted = os.environ.get("SOAK_KINDS", "").split()
    if unknown := set(wanted) - {kind.__name__ for kind in kinds.ROUND}:
        sys.exit(f"soak: there is no kind {unknown.pop()}")
    return [kind for kind in kinds.ROUND if not wanted or kind.__name__ in wanted]


def plan(number, deck):
    """Each round has every kind, in an order of its own. A third meet kills, and one in 31 a full disk."""
    order = random.Random(f"{SEED} {number // len(deck)}").sample(deck, len(deck))
    return order[number % len(deck)], "fill" if number % 31 == 9 else "kill" if number % 3 == 1 else None


def work(deck, results):
    processes.adopt_orphans()
    while failures.value < MAX_FAILURES:
        with next_number.get_lock():
            number = next_number.value
            next_number.value += 1
        if number >= COUNT:
            break
        if number % 1000 == 0 and number > 0:
            print(f"soak: {number} of {COUNT}", file=sys.stderr, flush=True)
        kind, fault = plan(number, deck)
        life = Lifecycle(f"life{number}", kind.__name__, fault)
        end = life.run(kind)
        counts["lifecycles", kind.__name__] += 1
        counts["ends", end] += 1
        counts[
            "disturbed", "by a kill" if life.killed else "by a full disk" if life.was_full() else "not"
        ] += 1
        with failures.get_lock():
            failures.value += end == "failed"
    results.send(counts)


def run_workers(deck):
    """Each starts without children, as it must to tell its own."""
    total, workers = collections.Counter(), []
    for _ in range(int(os.environ["SOAK_WORKERS"])):
        ours, theirs = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(target=work, args=(deck, theirs))
        worker.start()
        theirs.close()
        workers.append((worker, ours))
    for worker, results in workers:
        total += results.recv()
        worker.join()
    return total


def set_up(life):
    """The anchor is a snapshot, and a sandbox in a pool, that must outlast all that happens to the others."""
    if os.environ["SOAK_KERNEL"]:
        life.call("sbx-image", "kernel", os.environ["SOAK_KERNEL"])
    sandbox = kinds.write(life, kinds.boot(life))
    life.call("fc-snap", "save", "-s", sandbox, "anchor")
    kinds.stop(life, sandbox)
    life.call("sbx-pool", "fill", "anchor", "-n1", "--from", "anchor")


def wind_down(life):
    """It removes by name only what should be there, so that the rest shows as leaks."""
    [member] = kinds.start(life, "sbx-pool", "take", "anchor", "--no-fallback")
    kinds.check(life, member["id"], member["parent"])
    kinds.stop(life, member["id"])
    life.call("sbx-pool", "drain", "anchor")
    life.call("sbx-ctl", "gc")
    for name in sorted({"anchor", *kinds.SHELF} & set(life.insist("fc-snap", "list", "-o", "name"))):
        kinds.inspect(life, name)
        life.call("fc-snap", "remove", name)
    life.call("sbx-image", "remove", "default")
    life.call("sbx-ctl", "gc")
    same("list of sandboxes", life.insist("sbx-ls", "-o", "id"), [])


def report(total, seconds):
    print(f"soak: {lifecycle.PROVIDER}, account {os.environ['SOAK_ACCOUNT']}, seed {SEED}, {seconds:.0f} s")
    for heading in HEADINGS:
        items = sorted((name, n) for (group, name), n in total.items() if group == heading)
        together = f" {sum(n for _, n in items)}" * (heading in ("lifecycles", "kills that hit"))
        print(f"{heading}{together}:", ", ".join(f"{name} {n}" for name, n in items))


def main():
    deck, began = chosen_kinds(), time.monotonic()
    server = multiprocessing.get_context("fork").Process(
        target=lambda: Server(kinds.SERVER, Pages).serve_forever(), daemon=True
    )
    server.start()
    total = collections.Counter()
    try:
        set_up(Lifecycle("first", "set up"))
        total = run_workers(deck)
        wind_down(Lifecycle("last", "wind down"))
    except Failure as failure:
        print(f"FAILED: {failure}")
        failures.value += 1
    report(total + counts, time.monotonic() - began)
    print(f"failures: {failures.value}")
    return failures.value != 0


sys.exit(main())
