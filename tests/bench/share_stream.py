"""Times one program through a share of this host's card, and through the stream to a second service, in turns.

The stream takes ssh and an sshd on loopback, or pipes on a machine without sshd. The argument is the number of turns.
"""

import statistics
import sys
import time
from collections import defaultdict
from contextlib import ExitStack

from support.cuda_programs import Conversation, Programs
from support.outcome import BUILD
from support.real_card import RealCard
from support.real_shares import RealShares
from support.streamed_shares import Borrower

SIDES = ("local", "streamed")
MIB = 1 << 20
SHARE_BYTES = 2 << 30
START = "from start to a first result"


def copies(kind):
    for size, words in ((64 * MIB, "64 MiB"), (4096, "4 KiB")):
        yield kind, size, [(f"{kind}, {words} {way} the GPU", size if size > MIB else None) for way in ("to", "from")]


# A command of share.cu, and its argument. Each number of its answer has a label, and for a rate the number of bytes.
STEPS = [("trip", 1000, [("a round trip", None)]),
         ("launch", 20000, [("a launch, not waited for", None)]),
         ("sync", 1000, [("a launch with a sync", None)]),
         *copies("pinned"), *copies("pageable")]


def measure(program, environments, turns):
    """Returns the figures of each turn, by label and unit, and then by side."""
    figures = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        pair = {}
        for side in SIDES:
            start = time.monotonic()
            pair[side] = stack.enter_context(Conversation([program, BUILD / "kernels/vector_add.ptx"],
                                                          environments[side]))
            pair[side].ask("once")
            figures[START, "ms"][side].append((time.monotonic() - start) * 1e3)
        for turn in range(turns):
            for command, argument, rows in STEPS:
                for side in reversed(SIDES) if turn % 2 else SIDES:
                    for (label, size), seconds in zip(rows, pair[side].ask(command, argument)):
                        value = size / seconds / 1e9 if size else seconds * 1e6
                        figures[label, "GB/s" if size else "us"][side].append(value)
    return figures


def report(figures):
    print(f"{'':32}{'local':>11}{'streamed':>11}         ratio (least to most)")
    for (label, unit), values in figures.items():
        ratios = [streamed / local for local, streamed in zip(*(values[side] for side in SIDES))]
        medians = "".join(f"{statistics.median(values[side]):11.2f}" for side in SIDES)
        print(f"{label:32}{medians} {unit:4} {statistics.median(ratios):8.3f} ({min(ratios):.3f} to {max(ratios):.3f})")


def main(turns):
    card, program = RealCard(), Programs(["bench"])["bench"]
    with (RealShares(card) as lender, lender.one(SHARE_BYTES) as local,
          Borrower(lender) as borrower, borrower.one(SHARE_BYTES) as streamed):
        figures = measure(program, {"local": local.env, "streamed": streamed.env}, turns)
    print(f"{card.name}; {borrower.path}; from a second process, not from a guest; medians of {turns} turns")
    report(figures)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
