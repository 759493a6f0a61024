"""A share whose card is on another host: two services on the stand-in, with ssh and an sshd on loopback."""

import mmap
import os
import signal
import struct
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from support.cuda_client import (ILLEGAL_ADDRESS, INVALID_VALUE, MIB, NOT_READY, NOT_SUPPORTED, OUT, OUT_OF_MEMORY,
                                 UNAVAILABLE, UNKNOWN, SharedCard)
from support.share_service import BUILD, ShareService
from support.streamed_shares import Borrower

CAN_MAP_HOST_MEMORY, MAPPED = 19, 2
MEMORY_TYPE, HOST = 2, 1
# Where the first slot starts in a share's file, and the TwinDesk in a slot, by the headers in include/gpuvm/channel.
FIRST_SLOT, DESK = 4 * MIB, 20480 + MIB // 2 + 48 * (65536 + 64) + 1024
SLOW = pytest.mark.slow
# For each card, this prints its UUID, its size and its use in MiB, and the bytes of its first process.
NVML_PROGRAM = """
from ctypes import *
nvml, card, uuid, memory = CDLL("libnvidia-ml.so.1"), c_void_p(), create_string_buffer(96), (c_uint64 * 3)()
assert nvml.nvmlInit_v2() == 0
for index in range(2):
    process = (c_uint64 * 3)()
    assert nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(card)) == nvml.nvmlDeviceGetUUID(card, uuid, 96) == 0
    assert nvml.nvmlDeviceGetMemoryInfo(card, memory) == 0
    assert nvml.nvmlDeviceGetComputeRunningProcesses_v3(card, byref(c_uint(1)), process) == 0
    print(uuid.value.decode(), memory[0] >> 20, memory[2] >> 20, process[1])
"""


@pytest.fixture
def streamed():
    """Like `shared`, but its service borrows the card from `service.lender`."""
    with ShareService() as lender, Borrower(lender, use_sshd=True) as borrower, ExitStack() as stack:
        yield SharedCard(borrower, stack)


def hold_stream(client, stream):
    """Starts a kernel that runs until the returned function is called. Unlike `occupy`, it uses no host memory."""
    words, other = client.allocate(8), client.new_stream()
    client.call("cuMemsetD8Async", words, 0, 8, other)
    client.call("cuStreamSynchronize", other)
    client.launch("wait_for_word", [words], stream)
    return lambda: client.call("cuMemsetD8Async", words, 1, 1, other)


def only_line(client):
    lines = client.errors().splitlines()
    assert len(lines) == 1 and lines[0].startswith("gpuvm: "), lines
    return lines[0]


def line_of_a_failed_start(streamed, share=None):
    client = streamed.client(share, started=False)
    assert client.result("start") == UNAVAILABLE
    return only_line(client)


def test_a_program_runs_in_a_worker_of_the_lender_within_its_limit(streamed):
    client, borrower = streamed.client(), streamed.service
    assert client.works(9 * MIB + 37) and client.load(6 * MIB)
    assert client.result("allocate", 65 * MIB) == OUT_OF_MEMORY
    name = client.allocate(MIB, "pinned")
    client.set_bytes(name, 9, MIB)
    client.call("cuDeviceGetName", name, MIB - 1, 0)  # This answer fills its mailbox 16 times.
    assert client.bytes_at(name + 100, MIB - 101) == [0] and client.bytes_at(name + MIB - 1, 1) == [9]
    client.allocate(20 * MIB)
    streamed.wait_for_status(processes=1, used_bytes=21 * MIB, fault="")
    assert len(borrower.lender.workers()) == 1 and not borrower.workers() and not borrower.children("meter")

    client.launch("print_number", [42])
    client.say_in_stream("after the kernel")
    client.call("cuCtxSynchronize")
    assert "42" in client.output().partition("after the kernel")[0] and client.output().endswith("after the kernel\n")

    for pid in (*borrower.children("relay"), *borrower.seat_holders()):
        status = Path(f"/proc/{pid}/status").read_text()
        assert "\nUid:\t0\t" not in status and "\nCapPrm:\t0000000000000000" in status and "\nSeccomp:\t2" in status
        assert os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net")
    assert len(borrower.children("relay")) == len(borrower.seat_holders()) == 1
    client.kill()
    streamed.wait_for_status(processes=0, used_bytes=0)


def test_pinned_copies_return_at_once_and_happen_in_the_order_of_their_stream(streamed):
    client, size = streamed.client(), 5 * MIB + 3
    stream, event = client.new_stream(), client.call("cuEventCreate", OUT, 0)
    device, source, target = client.allocate(size), *(client.allocate(size + 2, "pinned") for _ in range(2))
    client.set_bytes(target, 9, size + 2)
    release = hold_stream(client, stream)
    client.call("cuMemcpyHtoDAsync_v2", device, source, size, stream)
    client.call("cuMemcpyDtoHAsync_v2", target + 1, device, size, stream)
    client.call("cuEventRecord", event, stream)
    assert client.result("call", "cuEventQuery", event) == NOT_READY and client.bytes_at(target, size + 2) == [9]
    client.set_bytes(source, 7, size)
    release()
    client.call("cuEventSynchronize", event)
    assert client.bytes_at(target + 1, size) == [7]
    assert client.bytes_at(target, 1) == client.bytes_at(target + 1 + size, 1) == [9]
    assert client.call("cuPointerGetAttribute", OUT, MEMORY_TYPE, target) == HOST
    assert client.result("call", "cuMemcpyDtoHAsync_v2", target + 3, device, size, stream) == INVALID_VALUE

    client.call("cuMemFreeHost", target)
    assert client.bytes_at(client.allocate(size + 2, "pinned"), size + 2) == [0]


@SLOW
def test_random_interleavings_give_the_results_of_a_direct_run(streamed, rng):
    def interleave(seed, env):
        command = [BUILD / "tests/interleavings", BUILD / "kernels", str(seed), "2000", "unmapped"]
        return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True, timeout=600).stdout
    share = streamed.service.add(128 * MIB)
    direct = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "tests/standin"), "STANDIN_MEMORY": "128"}
    for seed in rng.sample(range(10**9), 3):
        assert interleave(seed, streamed.service.client_env(share)) == interleave(seed, direct), f"the seed is {seed}"


def test_the_gpu_never_uses_the_guests_memory_outside_a_copy(streamed):
    client = streamed.client()
    pinned = client.call("cuMemHostAlloc", OUT, 4096, MAPPED)
    assert client.call("cuDeviceGetAttribute", OUT, CAN_MAP_HOST_MEMORY, 0) == 0
    for words, call in {"a device pointer to host memory": ("cuMemHostGetDevicePointer_v2", OUT, pinned, 0),
                        "a memset of pinned memory": ("cuMemsetD8Async", pinned, 1, 16, 0)}.items():
        assert client.result("call", *call) == NOT_SUPPORTED
        assert f"{words}: the GPU is on another host" in client.errors().splitlines()[-1]
    client.launch("fill_pattern", [pinned, 1, 7])
    assert client.result("call", "cuCtxSynchronize") == ILLEGAL_ADDRESS
    assert "a kernel's access to pinned memory: the GPU is on another host" in client.errors().splitlines()[-1]


@pytest.mark.parametrize("victim, error, words", [
    ("ssh", UNAVAILABLE, "the connection to 127.0.0.1, the host that has the GPU, was lost"),
    pytest.param("seat holder", UNAVAILABLE, "the host that has the GPU, was lost", marks=SLOW),
    pytest.param("relay", UNKNOWN, "relayed this program's calls to 127.0.0.1 has died", marks=SLOW),
    pytest.param("worker", UNKNOWN, "the host that has the GPU: this program's worker on the host was killed",
                 marks=SLOW),
    pytest.param("lender", UNAVAILABLE, "the host that has the GPU: the service for shared GPUs has stopped",
                 marks=SLOW),
    pytest.param("borrower", UNAVAILABLE, "the host's service has stopped", marks=SLOW)])
def test_a_death_fails_the_program_and_frees_its_memory_and_the_next_one_connects(streamed, victim, error, words):
    borrower, lender = streamed.service, streamed.service.lender
    watchers = borrower.logins()
    client = streamed.client()
    client.allocate(50 * MIB)
    client.set_bytes(client.allocate(8 * MIB, "pinned"), 1, 8 * MIB)
    hold_stream(client, 0)
    wait = client.begin("call", "cuCtxSynchronize")
    service = {"lender": lender, "borrower": borrower}.get(victim)
    if service:
        service.stop(signal.SIGKILL)
    else:
        [pid] = {"ssh": set(borrower.logins()) - set(watchers), "seat holder": borrower.seat_holders(),
                 "relay": borrower.children("relay"), "worker": lender.workers()}[victim]
        os.kill(pid, signal.SIGKILL)
    assert client.end(wait)[0] == client.result("allocate", MIB) == error
    assert words in only_line(client)
    if service:
        service.start()
        borrower.wait_until(lambda: streamed.share in borrower.status())
    lender.wait_until(lambda: not lender.workers() and not borrower.seat_holders())
    streamed.wait_for_status(processes=0, used_bytes=0, fault="")
    second = streamed.client()
    assert second.works() and second.allocate(50 * MIB)


@SLOW
def test_the_lender_frees_the_seat_of_a_silent_host_and_keeps_its_pinned_chunks_from_others_until_then(streamed):
    borrower = streamed.service
    watchers, first = borrower.logins(), streamed.client()
    lost_chunk = first.allocate(MIB, "pinned")
    # A stopped sshd is like a lost network: the lender hears neither data nor an end.
    [holder] = borrower.seat_holders()
    session = int(Path(f"/proc/{holder}/stat").read_text().rpartition(")")[2].split()[1])
    os.kill(session, signal.SIGSTOP)
    try:
        first.kill()
        borrower.wait_until(lambda: borrower.logins() == watchers)
        second = streamed.client()
        assert second.allocate(MIB, "pinned") != lost_chunk and second.works()
        streamed.wait_for_status(processes=1)
        assert holder not in borrower.seat_holders()
        assert second.allocate(2 * MIB, "pinned") == lost_chunk
    finally:
        with suppress(ProcessLookupError):
            os.kill(session, signal.SIGKILL)


def test_another_version_is_refused(streamed):
    streamed.service.set_lenders_program("echo gpuvm-stream 0.0; exit")
    line = line_of_a_failed_start(streamed)
    assert "that host's gpuvm has version 0.0 of the stream" in line and "install the same gpuvm on both hosts" in line


@SLOW
def test_each_failed_login_has_its_cause_and_the_share_works_again_afterwards(streamed):
    borrower = streamed.service
    borrower.set_lenders_program("echo Welcome")
    assert "the login printed 'Welcome' before gpuvm started" in line_of_a_failed_start(streamed)
    borrower.set_lenders_program("exec no-such-program")
    assert "there is no gpuvm that can share a GPU" in line_of_a_failed_start(streamed)
    borrower.set_lenders_program()
    (borrower.host_folder / "known_hosts").unlink()
    assert "Host key verification failed" in line_of_a_failed_start(streamed)
    borrower.trust_host_key()

    borrower.sshd.stop()
    os.kill(*borrower.logins(), signal.SIGKILL)
    assert f"without a prompt: ssh -l root -p {borrower.sshd.port} -- 127.0.0.1" in line_of_a_failed_start(streamed)
    borrower.wait_until(lambda: "Connection refused" in borrower.status(streamed.share)["fault"])
    borrower.start_sshd()
    assert streamed.client().works()
    streamed.wait_for_status(fault="")


@SLOW
def test_only_a_lent_share_is_streamed(streamed):
    borrower = streamed.service
    share = borrower.borrow(borrower.lend(64 * MIB, lent_to=""), expect_fault=True)
    assert "no share is lent to this guest" in borrower.status(share)["fault"]
    assert "no share is lent to this guest" in line_of_a_failed_start(streamed, share)


@SLOW
def test_the_uri_never_becomes_an_option_or_a_command(streamed):
    borrower = streamed.service
    logins = borrower.logins()
    for rest, words in {"-oProxyCommand=id/system": "host name", "127.0.0.1;id/system": "host name",
                        "$(id)@127.0.0.1/system": "user name", "127.0.0.1:22 -v/system": "port",
                        "127.0.0.1/system?command=id": "parameters"}.items():
        share = borrower.borrow(borrower.lend(MIB), f"qemu+ssh://{rest}", expect_fault=True)
        assert words in borrower.status(share)["fault"].partition("' has")[2].partition(";")[0]
    assert borrower.logins() == logins


@SLOW
@pytest.mark.parametrize("kind, first_chunk, count", [(1, 0, 1), (1, 65, 2**32 - 1), (1, 65, 1)],
                         ids=["the header", "past the file", "another program's chunk"])
def test_a_stray_request_for_chunks_ends_only_its_own_program(streamed, kind, first_chunk, count):
    stray, bystander = streamed.client(), streamed.client()
    device, pinned = bystander.allocate(16), bystander.allocate(16, "pinned")
    with streamed.service.memory_file(streamed.share).open("r+b") as file, mmap.mmap(file.fileno(), 8 * MIB) as memory:
        struct.pack_into("3I", memory, FIRST_SLOT + DESK + 4, kind, first_chunk, count)
        struct.pack_into("I", memory, FIRST_SLOT + DESK, 1)
    streamed.service.wait_until(lambda: stray.result("call", "cuCtxSynchronize") == UNKNOWN)
    assert "something has overwritten the memory" in only_line(stray)
    bystander.set_bytes(pinned, 7, 16)
    bystander.call("cuMemcpyHtoD_v2", device, pinned, 16)
    assert bystander.download(device, 16) == [7]


@SLOW
def test_a_guest_sees_the_lenders_cards_and_its_use_of_each():
    with ShareService(env={"STANDIN_GPUS": "2"}) as lender, Borrower(lender) as borrower, ExitStack() as stack:
        cards = lender.cards()[::-1]
        share = borrower.add(64 * MIB, gpus=[card["address"] for card in cards])
        client = SharedCard(borrower, stack).client(share, CUDA_VISIBLE_DEVICES=cards[1]["uuid"])
        assert client.addresses() == [cards[1]["address"]] and client.works()
        client.allocate(20 * MIB)

        def nvml_says():
            done = subprocess.run([sys.executable, "-S", "-c", NVML_PROGRAM], env=borrower.client_env(share),
                                  check=True, stdout=subprocess.PIPE, text=True)
            return done.stdout.splitlines()
        borrower.wait_until(lambda: nvml_says() == [f"{cards[0]['uuid']} 64 0 0",
                                                    f"{cards[1]['uuid']} 64 21 {21 * MIB}"], seconds=20)


@SLOW
def test_a_share_follows_its_record_from_one_host_to_the_other():
    with ShareService() as lender, Borrower(lender, use_sshd=False) as borrower, ExitStack() as stack:
        borrower.stop()
        borrower.env |= {**lender.driver_env, "STANDIN_HOST": str(borrower.folder)}
        borrower.start()
        card = SharedCard(borrower, stack)
        for origin, host in (("", borrower), (borrower.uri, lender)):
            old = card.client()
            borrower.change(card.share, **{"from": origin})
            borrower.wait_until(lambda: old.result("call", "cuCtxSynchronize") == UNAVAILABLE)
            assert "share was moved" in only_line(old)
            borrower.wait_until(lambda: not borrower.workers() + lender.workers() and card.share in borrower.status())
            new = card.client()
            assert new.works() and len(host.workers()) == 1
            new.kill()
