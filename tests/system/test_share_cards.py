"""A share of several cards. Each test runs the real service, workers and gpuvm's libraries on three stand-ins."""

import os
import signal
import struct

import pytest

from support.cuda_client import ILLEGAL_ADDRESS, MIB, OUT, OUT_OF_MEMORY, UNAVAILABLE, shared_card
from support.share_service import FIRST_SEAT

A, B, C = "0000:01:00.0", "0000:02:00.0", "0000:03:00.0"
NO_DEVICE, INVALID_DEVICE = 100, 101
ORDINAL = 9
# A share of 64 MiB leaves 4 MiB of each card to the driver, and a context of the stand-in costs 1 MiB.
PIECE, PIECES = 2 * MIB, 29


@pytest.fixture(scope="module")
def host():
    with shared_card(STANDIN_GPUS="3", STANDIN_FAULTS="capability=70@0") as running:
        running.service.remove(running.share)
        yield running


@pytest.fixture
def guest(host):
    """A share of 64 MiB on each of the cards C and A. The card B is not the guest's."""
    host.share = host.service.add(64 * MIB, gpus=[C, A])
    yield host
    host.end_clients()
    for share in host.service.status():
        host.service.remove(share)


def seen(client):
    """Returns the addresses of the program's devices, or the error of cuInit."""
    return client.result("call", "cuInit", 0) or client.addresses()


def on_both(guest, **env):
    """Returns a program with a context on each device, of which the first is current, and those contexts."""
    client = guest.client(started=False, **env)
    contexts = []
    for device in (1, 0):
        client.start(device)
        contexts.insert(0, client.call("cuCtxGetCurrent", OUT))
    return client, contexts


def uses(guest):
    return {card["gpu"]: card["used_bytes"] for card in guest.service.status(guest.share)["cards"]}


def test_a_program_sees_the_cards_of_its_share_in_order(guest):
    client, _ = on_both(guest)
    assert seen(client) == [C, A] and len(guest.service.workers()) == 1
    assert [client.call("cuDeviceTotalMem_v2", OUT, device) for device in (0, 1)] == [64 * MIB] * 2
    assert client.result("call", "cuDevicePrimaryCtxRetain", OUT, 2) == INVALID_DEVICE
    assert guest.service.children("meter", B) == [] and len(guest.service.children("meter")) == 2


def test_cuda_visible_devices_chooses_and_orders_the_cards(guest):
    # The UUIDs of A, B and C start with GPU-a0, GPU-a1 and GPU-a2.
    cases = {"1": [A], "1,0": [A, C], " 1, 0gpu": [A, C], "0,2,1": [C], "1,-1,0": [A], "GPU-a0,GPU-a2a2": [A, C],
             "GPU-a2,GPU-a1,GPU-a0": [C], "": NO_DEVICE, "2": NO_DEVICE, "none": NO_DEVICE, "GPU-a": NO_DEVICE,
             "GPU-a1": NO_DEVICE, "0,1,0": INVALID_DEVICE, "GPU-A0": [A], "GPU-": NO_DEVICE, "0,GPU-a0": [C],
             "GPU-a0,0": [A]}
    parent = guest.client(started=False)
    for value, expected in cases.items():
        _, (_, (result, _), (_, addresses)) = parent.fork(["set_variable", "CUDA_VISIBLE_DEVICES", value],
                                                          ["call", "cuInit", 0], ["addresses"])
        assert (result or addresses) == expected, value


@pytest.mark.parametrize("cards", [[2], [0, 0], [0, 1, 0], [0] * 200])
def test_the_service_refuses_a_seat_that_names_other_cards(guest, cards):
    with guest.service.memory_file(guest.share).open("r+b") as qemu:
        os.pwrite(qemu.fileno(), bytes([len(cards), *cards[:8]]), FIRST_SEAT + 48)
        os.pwrite(qemu.fileno(), struct.pack("II", 1234, 1), FIRST_SEAT)
        guest.service.wait_until(lambda: b"share does not have" in os.pread(qemu.fileno(), 600, FIRST_SEAT))
        assert guest.service.workers() == []


@pytest.mark.parametrize("way", ["plain", "pitched", "async"])
def test_each_card_has_the_whole_limit(guest, way):
    client, contexts = on_both(guest)
    for context in contexts:
        client.call("cuCtxSetCurrent", context)
        assert client.call("cuMemGetInfo_v2", OUT, OUT) == [PIECES * PIECE, 64 * MIB]
        assert client.exhaust("allocate", PIECE, way)[:2] == [OUT_OF_MEMORY, PIECES]


@pytest.mark.parametrize("way", ["physical", "pool", "own pool", "stream"])
def test_memory_counts_on_the_card_that_has_it_and_not_on_the_current_one(guest, way):
    client, contexts = on_both(guest)
    client.call("cuCtxSetCurrent", contexts[1])
    stream = client.new_stream()
    client.call("cuCtxSetCurrent", contexts[0])
    allocation = (["call", "cuMemAllocAsync", OUT, PIECE, stream] if way == "stream" else
                  ["call", "cuMemAllocFromPoolAsync", OUT, PIECE, client.new_pool(1), 0] if way == "own pool" else
                  ["allocate", PIECE, way, 1])
    assert client.exhaust(*allocation)[:2] == [OUT_OF_MEMORY, PIECES]
    assert client.exhaust("allocate", PIECE)[:2] == [OUT_OF_MEMORY, PIECES]


def test_programs_that_number_a_card_differently_divide_its_limit(guest):
    holder = guest.client(CUDA_VISIBLE_DEVICES="1")
    holder.allocate(40 * MIB)
    taker, contexts = on_both(guest)
    assert taker.exhaust("allocate", PIECE)[1] == PIECES
    taker.call("cuCtxSetCurrent", contexts[1])
    assert taker.exhaust("allocate", PIECE)[1] == PIECES - 20
    guest.service.wait_until(lambda: uses(guest) == {C: 59 * MIB, A: 60 * MIB})
    guest.wait_for_status(used_bytes=60 * MIB, processes=2)


def test_a_full_card_refuses_a_context_and_leaves_the_other_card_free(guest):
    guest.service.change(guest.share, 16 * MIB)
    guest.client(CUDA_VISIBLE_DEVICES="1").exhaust("allocate", PIECE)
    guest.client(CUDA_VISIBLE_DEVICES="1")
    late = guest.client(started=False)
    assert late.result("start", 1) == OUT_OF_MEMORY
    late.start(0)
    assert late.works()


def test_the_service_ends_the_worker_that_outgrows_one_card(guest):
    bystander, grower = guest.client(), guest.client(CUDA_VISIBLE_DEVICES="1,0")
    bystander.allocate(50 * MIB)
    grower.launch("use_local_memory", [40])
    guest.service.wait_until(lambda: uses(guest) == {C: 51 * MIB, A: 41 * MIB})
    assert grower.works()
    grower.launch("use_local_memory", [70])
    guest.wait_for_status(processes=1)
    assert grower.result("call", "cuCtxSynchronize") == OUT_OF_MEMORY
    assert f"took 71 MiB of the GPU {A}" in grower.errors() and bystander.works()


def test_a_share_is_granted_on_all_its_cards_or_on_none(guest):
    service = guest.service
    large = service.add(890 * MIB, gpus=[A])
    late = service.add(100 * MIB, gpus=[B, A], expect_fault=True)
    assert f"the card {A}, which has 6 MiB left" in service.status(late)["fault"]
    assert seen(guest.client(late, started=False, CUDA_VISIBLE_DEVICES="0")) == UNAVAILABLE
    service.remove(service.add(960 * MIB, gpus=[B]))
    service.remove(large)
    service.wait_until(lambda: service.status(late)["fault"] == "")
    assert seen(guest.client(late, started=False)) == [B, A]


def test_other_cards_in_the_record_end_the_programs(guest):
    client = guest.client()
    guest.service.change(guest.share, gpus=[C, B, A])
    assert client.result("call", "cuCtxSynchronize") == UNAVAILABLE and "moved to other cards" in client.errors()
    assert seen(guest.client()) == [C, B, A]


def test_a_hung_meter_holds_up_no_program_on_another_card(guest):
    client = guest.client(CUDA_VISIBLE_DEVICES="0")
    meter, = guest.service.children("meter", A)
    os.kill(meter, signal.SIGSTOP)
    try:
        assert client.exhaust("allocate", PIECE)[1] == PIECES
    finally:
        os.kill(meter, signal.SIGCONT)


def test_a_kernel_reaches_another_cards_memory_only_with_peer_access(guest):
    client, contexts = on_both(guest)
    client.call("cuCtxSetCurrent", contexts[1])
    far, pinned = client.allocate(4), client.allocate(4, "pinned")
    client.call("cuMemsetD8_v2", far, 0, 4)
    client.call("cuCtxSynchronize")
    client.call("cuCtxSetCurrent", contexts[0])
    assert [client.call("cuPointerGetAttribute", OUT, ORDINAL, address) for address in (far, pinned)] == [1, 1]
    assert client.call("cuDeviceCanAccessPeer", OUT, 0, 1) == 1
    client.call("cuCtxEnablePeerAccess", contexts[1], 0)
    client.launch("fill_pattern", [far, 1, 7])
    client.call("cuCtxSynchronize")
    client.call("cuCtxSetCurrent", contexts[1])
    assert client.download(far, 4) != [0]
    client.call("cuCtxSetCurrent", contexts[0])
    client.call("cuCtxDisablePeerAccess", contexts[1])
    client.launch("fill_pattern", [far, 1, 7])
    assert client.result("call", "cuCtxSynchronize") == ILLEGAL_ADDRESS


@pytest.mark.parametrize("way", ["event", "peer", "plain", "runtime"])
def test_a_copy_between_cards_waits_for_the_work_of_the_other_card(guest, way):
    client, contexts = on_both(guest)
    target = client.allocate(8)
    client.call("cuCtxSetCurrent", contexts[1])
    source, event = client.allocate(8), client.call("cuEventCreate", OUT, 0)
    release = client.occupy()
    client.call("cuMemsetD8Async", source, 7, 8, 0)
    client.call("cuEventRecord", event, 0)
    client.call("cuCtxSetCurrent", contexts[0])
    if way == "event":
        client.call("cuStreamWaitEvent", 0, event, 0)
        client.call("cuMemcpyPeerAsync", target, contexts[0], source, contexts[1], 8, 0)
    elif way == "peer":
        client.call("cuMemcpyPeer", target, contexts[0], source, contexts[1], 8)
    elif way == "runtime":
        client.call("cudaMemcpyPeer", target, 0, source, 1, 8)
    else:
        client.call("cuMemcpyDtoD_v2", target, source, 8)
    assert client.result("call", "cuStreamQuery", 0) != 0
    release()
    assert client.download(target, 8) == [7]


@pytest.mark.parametrize("way", ["copy", "free"])
def test_a_blocking_call_waits_for_the_work_of_the_other_card(guest, way):
    client, contexts = on_both(guest)
    target, pinned = client.allocate(8), client.allocate(8, "pinned")
    client.call("cuCtxSetCurrent", contexts[1])
    source = client.allocate(8)
    release = client.occupy()
    client.call("cuMemsetD8Async", source, 7, 8, 0)
    client.call("cuMemcpyDtoHAsync_v2", pinned, source, 8, 0)
    client.call("cuCtxSetCurrent", contexts[0])
    # Another allocation keeps the block, so the worker is not asked to unpin it.
    client.allocate(8, "pinned")
    thread = (client.begin("copy_row_between", target, 0, source, 1, 8) if way == "copy" else
              client.begin("call", "cuMemFreeHost", pinned))
    assert client.works() and not client.has_ended(thread)
    release()
    assert client.end(thread)[0] == 0
    assert way == "free" or client.download(target, 8) == [7]


def test_the_runtime_has_a_device_for_each_card(guest):
    client = guest.client(started=False)
    assert client.call("cudaGetDeviceCount", OUT) == 2 and client.result("call", "cudaSetDevice", 2) == INVALID_DEVICE
    assert [client.choose_device(*wanted) for wanted in [(7, 0), (6, 1), (6, 2), (0, 0)]] == [1, 0, 1, 0]
    addresses = []
    for device in (0, 1):
        client.call("cudaSetDevice", device)
        assert client.call("cudaGetDevice", OUT) == device
        addresses.append(client.call("cudaMalloc", OUT, 50 * MIB))
        assert client.result("call", "cudaMalloc", OUT, 50 * MIB) == OUT_OF_MEMORY
    client.call("cudaDeviceEnablePeerAccess", 0, 0)
    client.call("cudaMemset", addresses[1], 9, 8)
    client.call("cudaMemcpyPeerAsync", addresses[0], 0, addresses[1], 1, 8, 0)
    client.call("cudaDeviceReset")
    client.call("cudaSetDevice", 0)
    assert client.download(addresses[0], 8) == [9]
    guest.service.wait_until(lambda: uses(guest) == {C: 51 * MIB, A: 0})


def test_a_pageable_copy_may_use_a_stream_of_another_card(guest):
    client, contexts = on_both(guest)
    client.call("cuCtxSetCurrent", contexts[1])
    far, stream = client.allocate(MIB), client.new_stream()
    client.call("cuCtxSetCurrent", contexts[0])
    client.call("cuMemcpyHtoDAsync_v2", far, "x" * MIB, MIB, stream)
    client.call("cuStreamSynchronize", stream)
    client.call("cuCtxSetCurrent", contexts[1])
    assert client.download(far, MIB) == [ord("x")]


def test_the_reset_of_one_device_leaves_the_other_at_work(guest):
    client, contexts = on_both(guest)
    stream, pinned = client.new_stream(), client.allocate(8, "pinned")
    client.set_bytes(pinned, 5, 8)
    client.call("cuCtxSetCurrent", contexts[1])
    lost = client.new_stream()
    client.call("cuDevicePrimaryCtxReset_v2", 1)
    client.call("cuCtxSetCurrent", contexts[0])
    assert client.result("call", "cuStreamSynchronize", lost) != 0
    client.call("cuStreamSynchronize", stream)
    assert client.bytes_at(pinned, 8) == [5] and client.works()
