"""Measures how shares divide a real card's time, for scripts/bench. Fails if a figure misses its target.

Arguments choose some of the parts "compute", "light" and "mps".
"""

import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from support.cuda_programs import Conversation, Programs
from support.real_card import RealCard
from support.real_shares import RealShares

GUESTS = 4
SETTLING_SECONDS, SECONDS = 0.5, 1.5
MOST_POINTS_OFF, LEAST_LIGHT_RATIO, LEAST_MPS_GAIN = 10, 0.95, 4


@dataclass(frozen=True)
class Load:
    """Kernels of about `microseconds` each. share_time.cu explains the other fields."""

    microseconds: int
    batch: int
    blocks: int = 0
    graph: int = 0
    gap: int = 0
    rest: int = 0


PLAIN, GRAPHS = Load(500, 100), Load(500, 100, graph=1)
SHORT, LONG, WAITED = Load(20, 2000), Load(20000, 10), Load(10, 1)
BURSTS, SPARSE = Load(1000, 1, rest=4000), Load(8, 200, gap=30)
SMALL = Load(400, 100, blocks=8)

# A label, and for each guest its percent, its expected part, and the load of each of its processes.
DIVISIONS = [("plain launches", (25, 25, [PLAIN]), (75, 75, [PLAIN])),
             ("graph launches", (25, 25, [GRAPHS]), (75, 75, [GRAPHS])),
             ("20 ms against 20 us kernels", (25, 25, [LONG]), (75, 75, [SHORT])),
             ("20 us against 20 ms kernels", (25, 25, [SHORT]), (75, 75, [LONG])),
             ("20 ms against a sync every 10 us", (25, 25, [LONG]), (75, 75, [WAITED])),
             ("three processes against one", (25, 25, [PLAIN] * 3), (75, 75, [PLAIN])),
             ("50% against two without", (50, 50, [PLAIN]), (None, 25, [PLAIN]), (None, 25, [GRAPHS]))]


class Guests:
    """Shares of one card, and their processes. A process starts at its first use, and stays."""

    def __init__(self, shares, program, stack, mps):
        self.shares, self.program, self.stack = shares, program, stack
        self.guests = [stack.enter_context(shares.one(4 << 30)) for _ in range(GUESTS)]
        self.percents = [None] * GUESTS
        self.processes, self.alone = {}, {}
        for guest in self.guests:
            shares.change(guest.file.name, mps=mps)
        time.sleep(0.3)
        trial = 200_000
        self.steps_per_microsecond = {
            blocks: trial * self.rates([[Load(trial, 10, blocks)]], 0.2, 0.3, steps=lambda load: trial)[0][0] / 1e6
            for blocks in (0, SMALL.blocks)}

    def set_percents(self, percents):
        wanted = [*percents, *[None] * (GUESTS - len(percents))]
        if wanted != self.percents:
            for guest, percent in zip(self.guests, wanted):
                self.shares.change(guest.file.name, compute_percent=percent)
            self.percents = wanted
            time.sleep(0.3)  # The service reads the records ten times a second.

    def process(self, guest, number):
        if (guest, number) not in self.processes:
            self.processes[guest, number] = self.stack.enter_context(
                Conversation([self.program], self.guests[guest].env))
        return self.processes[guest, number]

    def rates(self, loads, settling=SETTLING_SECONDS, seconds=SECONDS, steps=None):
        """Runs the loads of each guest at once. Returns the kernels a second of each, in lists of the same form."""
        running = [[self.process(guest, number) for number in range(len(own))] for guest, own in enumerate(loads)]
        everyone = [process for own in running for process in own]
        for process, load in zip(everyone, (load for own in loads for load in own)):
            length = steps(load) if steps else round(load.microseconds * self.steps_per_microsecond[load.blocks])
            process.ask("steps", length)
            for name in ("batch", "blocks", "graph", "gap", "rest"):
                process.ask(name, getattr(load, name))
        for process in everyone:
            process.ask("start")
        time.sleep(settling)
        before = {process: process.ask("count") for process in everyone}
        time.sleep(seconds)
        after = {process: process.ask("count") for process in everyone}
        for process in everyone:
            process.send("stop")
        for process in everyone:
            process.answer()
        return [[(after[one][0] - before[one][0]) / (after[one][1] - before[one][1]) for one in own] for own in running]

    def speeds(self, loads):
        """Returns the work that each guest gets done, as a part of what one process does alone on the card."""
        for load in {load for own in loads for load in own} - set(self.alone):
            self.alone[load] = self.rates([[load]], 0.1, max(0.3, 40e-6 * load.microseconds))[0][0]
        return [sum(rate / self.alone[load] for rate, load in zip(*own)) for own in zip(self.rates(loads), loads)]


@contextmanager
def guests_of(card, program, mps=False):
    with RealShares(card) as shares, ExitStack() as stack:
        yield Guests(shares, program, stack, mps)


def verdict(text, met):
    print(text + ("" if met else "  MISSED"), flush=True)
    return met


def measure_division(guests, label, *claims):
    percents, expected, loads = zip(*claims)
    guests.set_percents(percents)
    speeds = guests.speeds(loads)
    parts = [100 * speed / sum(speeds) for speed in speeds]
    return verdict(f"{label:46}{' : '.join(f'{part:4.1f}' for part in parts):19} for "
                   f"{' : '.join(map(str, expected)):13} together {sum(speeds):.2f} of the card",
                   all(abs(part - wanted) <= MOST_POINTS_OFF for part, wanted in zip(parts, expected)))


def measure_light(guests, label, load):
    guests.set_percents([])
    free = guests.speeds([[load]] * 2)
    guests.set_percents([25, 75])
    ratios = [divided / before for divided, before in zip(guests.speeds([[load]] * 2), free)]
    return verdict(f"{label:46}{ratios[0]:.2f} and {ratios[1]:.2f} of their speed without --compute",
                   min(ratios) >= LEAST_LIGHT_RATIO)


def small_kernels(guests):
    guests.set_percents([])
    return sum(guests.speeds([[SMALL]] * GUESTS))


def main(chosen):
    known = {"compute", "light", "mps"}
    if unknown := set(chosen) - known:
        sys.exit(f"error: there is no part {min(unknown)!r}; name compute, light or mps")
    parts = set(chosen) or known
    card, program, met = RealCard(), Programs(["bench-time"])["bench-time"], []
    print(f"{card.name}; from second processes, not from guests; {SECONDS} s for each figure")
    with guests_of(card, program) as guests:
        if "mps" in parts:
            sliced = small_kernels(guests)
        if "compute" in parts:
            met += [measure_division(guests, *division) for division in DIVISIONS]
        if "light" in parts:
            met.append(measure_light(guests, "two light guests, 1 ms in every 5 ms", BURSTS))
            met.append(measure_light(guests, "two light guests, 8 us in every 30 us", SPARSE))
    if "mps" in parts:
        with guests_of(card, program, mps=True) as guests:
            gain = small_kernels(guests) / sliced
            met.append(verdict(f"{'four guests with small kernels, under MPS':46}{gain:.2f} times their work without "
                               f"it; at least {LEAST_MPS_GAIN}", gain >= LEAST_MPS_GAIN))
            if "compute" in parts:
                met += [measure_division(guests, f"{label}, under MPS", *claims) for label, *claims in DIVISIONS[:3]]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
