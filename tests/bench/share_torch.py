"""Times PyTorch natively and through a share, in turns, for scripts/bench. Fails if a figure misses its target.

The arguments choose among start, resnet, gpt2 and decode. With "trips", nothing is timed: it counts the round trips of
the start and of one warm step of each workload, by function.
"""

import os
import re
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack

from support.cuda_programs import Conversation
from support.real_card import RealCard
from support.real_shares import RealShares
from support.torch_runs import GUEST_LIBRARIES, PROGRAMS, TORCH, preloaded, wheel_folders

# Each pair of processes gets other memory and other cores, so the spread is taken over several pairs.
PAIRS, ROUNDS = int(os.environ.get("GPUVM_BENCH_PAIRS", "3")), 2
SIDES = ("native", "shared")
LIMIT = 40 << 30


class Row:
    """One figure. A target under 1 is the least ratio of the speeds, and any other the greatest ratio of the times."""

    def __init__(self, label, target):
        self.label, self.target = label, target
        self.seconds, self.counts, self.failed = defaultdict(list), [], False

    def add(self, side, seconds, *counts):
        self.seconds[side].append(seconds)
        if side == "shared":
            self.counts.append(counts)

    def report(self):
        """Prints the row, and returns whether it meets its target."""
        if self.failed:
            print(f"{self.label:38}FAILED")
            return False
        is_speed = self.target < 1
        ratios = [native / shared if is_speed else shared / native
                  for native, shared in zip(*(self.seconds[side] for side in SIDES))]
        ratio = statistics.median(ratios)
        met = ratio >= self.target if is_speed else ratio <= self.target
        times = "".join(f"{statistics.median(self.seconds[side]) * 1e3:10.1f}" for side in SIDES)
        counts = "".join(f"{statistics.median(column):10.1f}" for column in zip(*self.counts))
        print(f"{self.label:38}{times}{counts}  {'speed' if is_speed else 'time':5} {ratio:.3f} ({min(ratios):.3f} to "
              f"{max(ratios):.3f})  at {'least' if is_speed else 'most'} {self.target}{'' if met else '  MISSED'}")
        return met


ROWS = {"resnet": Row("ResNet-50 training, batch 128, bf16", 0.98),
        "gpt2": Row("GPT-2 training, 8 x 1,024, bf16", 0.98),
        "decode": Row("GPT-2, 32 tokens decoded eagerly", 0.95),
        "start": Row("from start to a first matrix product", 1.25)}


def command(side):
    return [sys.executable, PROGRAMS / "timed.py", str(LIMIT if side == "shared" else 0), GUEST_LIBRARIES]


def answer(process, seconds=30):
    """Returns the numbers of the next answer, or None if the command has failed."""
    assert process.has_answered(seconds), "the program gave no answer"
    numbers = process.answer()
    return None if numbers == [-1] else numbers


def in_turn(turn):
    return SIDES[::-1] if turn % 2 else SIDES


def start_pair(stack, environments, turn, is_timed):
    pair = {}
    for side in in_turn(turn):
        start = time.monotonic()
        pair[side] = stack.enter_context(Conversation(command(side), environments[side]))
        if is_timed:
            pair[side].send("start")
            counts = answer(pair[side], 60)
            assert counts, f"the {side} program has no first result"
            ROWS["start"].add(side, time.monotonic() - start, *counts)
    return pair


def measure(environments, chosen):
    workloads = [name for name in chosen if name != "start"]
    with ExitStack() as stack:
        pairs = [start_pair(stack, environments, turn, "start" in chosen) for turn in range(PAIRS)]
        processes = [process for pair in pairs for process in pair.values()]
        for request, name in (("prove", "side"), *(("prepare", name) for name in workloads)):
            for process in processes:
                process.send(request, name)
            if not all([answer(process, 90) for process in processes]):
                assert request != "prove", "a program does not run on its side"
                ROWS[name].failed = True
        for turn, pair in enumerate(pairs * ROUNDS):
            for name in workloads:
                for side in in_turn(turn):
                    if ROWS[name].failed:
                        continue
                    pair[side].send("measure", name)
                    if numbers := answer(pair[side]):
                        ROWS[name].add(side, *numbers)
                    else:
                        ROWS[name].failed = True


def count_trips(env, chosen):
    requests = ["start 0", "mark other", "prove side",
                *(f"{request} {name}" for name in chosen if name != "start" for request in ("prepare", "trace"))]
    done = subprocess.run(["timeout", "-k", "2", "120", *command("shared")], env={**env, "GPUVM_SHARE_TRACE": "1"},
                          input="\n".join(requests), capture_output=True, text=True, errors="replace")
    parts = ["start", *re.split(r"^@@ (.*)\n", done.stderr, flags=re.MULTILINE)]
    for name, text in zip(parts[::2], parts[1::2]):
        if name in chosen:
            trips = Counter(re.findall(r"round trip: (\w+)", text))
            listed = ", ".join(f"{count} {function}" for function, count in trips.most_common(30))
            print(f"{ROWS[name].label}: {sum(trips.values())} round trips\n    {listed}".rstrip())
    assert done.returncode == 0 and "-1." not in done.stdout, "\n".join(
        [f"the program failed, with status {done.returncode}:", *list(dict.fromkeys(done.stderr.splitlines()))[-20:]])


def main(arguments):
    if unknown := set(arguments) - {"trips", *ROWS}:
        sys.exit(f"error: there is no figure {min(unknown)!r}; name start, resnet, gpt2, decode or trips")
    if not TORCH:
        sys.exit(f"error: {sys.executable} has no PyTorch; install torch, torchvision and transformers")
    chosen = [name for name in ROWS if name in arguments] or list(ROWS)
    card = RealCard()
    with RealShares(card, library_dirs=wheel_folders()) as shares, shares.one(LIMIT) as share:
        try:
            if "trips" in arguments:
                count_trips(preloaded(share.env), chosen)
                return 0
            measure({"native": os.environ, "shared": preloaded(share.env)}, chosen)
        except (AssertionError, BrokenPipeError) as error:
            sys.exit(f"error: {error}\nThe service's log ends with:\n{shares.log()[-1500:]}")
    print(f"{card.name}; from a second process, not from a guest; medians of {PAIRS * ROUNDS} turns and {PAIRS} starts")
    print(f"{'':38}{'native ms':>10}{'shared ms':>10}{'messages':>10}{'trips':>10}        ratio (least to most)")
    return 0 if all([ROWS[name].report() for name in chosen]) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
