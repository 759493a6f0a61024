"""How the service divides a card's time. The stand-in runs all kernels at once, so only the service's turns do that."""

from support.cuda_client import MIB, OUT

KERNEL_MILLISECONDS = 10


def guests(shared, *percents):
    """Returns a new share for each percent."""
    shares = [shared.service.add(64 * MIB) for _ in percents]
    for share, percent in zip(shares, percents):
        # The status shows the new limit when the service has read the record.
        shared.service.change(share, memory=32 * MIB, compute_percent=percent)
    return shares


class Counter:
    """A program that keeps the card busy with kernels, and counts them."""

    def __init__(self, client):
        self.client, self.word = client, client.allocate(4, "pinned")
        client.set_bytes(self.word, 0, 4)

    def launch(self, count=1):
        for _ in range(count):
            self.client.launch("count_slowly", [self.word, KERNEL_MILLISECONDS])

    def count(self):
        return self.client.bytes_at(self.word, 1)[0]


def begin_race(shared, shares):
    counters = [Counter(shared.client(share)) for share in shares]
    for _ in range(25):
        for counter in counters:
            counter.launch()
    for counter in counters:
        counter.client.call("cuCtxSynchronize")
        counter.client.set_bytes(counter.word, 0, 4)
    for _ in range(25):
        for counter in counters:
            counter.launch(10)
    return counters


def counts_when(shared, counters, count):
    """Returns all counts at the time when the last counter has reached `count`."""
    shared.service.wait_until(lambda: counters[-1].count() >= count)
    return [counter.count() for counter in counters]


def test_a_small_part_gets_less_time_also_with_two_processes_and_all_of_an_idle_card(shared):
    small, rest = guests(shared, 10, None)
    counters = begin_race(shared, [small, small, rest])
    before, after = counts_when(shared, counters, 40), counts_when(shared, counters, 140)
    assert all(0 < new - old < 40 for old, new in zip(before[:2], after)), (before, after)
    counters[-1].client.kill()
    counts_when(shared, counters[:2], after[1] + 50)


def test_a_kernel_that_never_ends_does_not_stall_another_guest(shared):
    holder, other = (shared.client(share) for share in guests(shared, 90, 10))
    holder.occupy()
    counter = Counter(other)
    counter.launch(40)
    other.call("cuCtxSynchronize")
    assert counter.count() == 40


def test_launches_behind_a_kernel_that_waits_for_a_later_launch_do_not_deadlock(shared):
    small, large = guests(shared, 60, 40)
    shared.client(large).occupy()
    counter = Counter(client := shared.client(small))
    counter.launch(20)
    client.set_bytes(words := client.allocate(8, "pinned"), 0, 8)
    client.launch("wait_for_word", [words])
    counter.launch(5)
    client.launch("count_slowly", [words, 0], client.new_stream())
    client.call("cuCtxSynchronize")
    assert counter.count() == 25


def test_a_guest_can_reset_its_context_while_the_card_is_divided(shared):
    clients = [shared.client(share) for share in guests(shared, 50, 50)]
    clients[0].occupy()
    Counter(clients[1]).launch(20)
    clients[1].call("cuDevicePrimaryCtxReset_v2", 0)
    clients[1].start()
    assert clients[1].works() and clients[1].call("cuCtxGetDevice", OUT) == 0
