"""Which kind each lifecycle has, and which fault strikes it."""

import functools
import os
import random
import sys
from collections.abc import Callable

import faults
import kinds
from lifecycle import PROVIDER, SEED, Lifecycle

Kind = Callable[[Lifecycle], None]

# How often each kind comes in a round on ns, where the slow ones would take all the time. On other providers
# the starts take the time, and runs are shorter, so there each comes once.
WEIGHTS: dict[int, list[Kind]] = {
    90: [kinds.run],
    40: [kinds.brief],
    6: [kinds.files, kinds.egress, kinds.ttl, kinds.owner, kinds.unshelve],
    3: [kinds.records, kinds.pause, kinds.shelve, faults.stopper, faults.overtime, faults.ended_save],
    2: [kinds.snapshot, kinds.fork, faults.expired_run, faults.lost_keeper, faults.killed_copy],
    1: [
        *(kinds.transfer, kinds.collect, kinds.pool, kinds.image, faults.listed_images),
        *(faults.memory_hog, faults.disk_hog, faults.full_put, faults.full_requests),
        *[kinds.first_use] * (PROVIDER == "ns"),
    ],
}


def chosen() -> dict[Kind, int]:
    weights = {kind: weight if PROVIDER == "ns" else 1 for weight, some in WEIGHTS.items() for kind in some}
    wanted = os.environ.get("SOAK_KINDS", "").split()
    if unknown := set(wanted) - {kind.__name__ for kind in weights}:
        sys.exit(f"soak: there is no kind {unknown.pop()}")
    return {kind: 1 if wanted else n for kind, n in weights.items() if not wanted or kind.__name__ in wanted}


CHOSEN = chosen()


@functools.lru_cache(maxsize=1)
def shuffled(number: int) -> list[Kind]:
    """The first round has each kind once, so that a short run has them all."""
    cards = [kind for kind, weight in CHOSEN.items() for _ in range(weight if number else 1)]
    return random.Random(f"{SEED} {number}").sample(cards, len(cards))


def plan(number: int) -> tuple[Kind, str | None]:
    """A third meet kills, and one in 61 a full disk."""
    later, place = divmod(number - len(CHOSEN), sum(CHOSEN.values()))
    kind = shuffled(0)[number] if later < 0 else shuffled(later + 1)[place]
    return kind, "fill" if number % 61 == 9 else "kill" if number % 3 == 1 else None
