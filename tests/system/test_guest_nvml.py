"""The guest's NVML, which shows a guest its own share."""

import json
import subprocess
import sys

import pytest

from support.api_tables import table
from support.outcome import BUILD
from support.share_holder import holding
from support.share_service import ShareService

MIB = 1 << 20
UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND, INSUFFICIENT_SIZE, NOT_LOADED, LOST = 1, 2, 3, 6, 7, 9, 15
# `read` calls a function with a buffer in place of `...`, and gives the result and the buffer's fields.
PRELUDE = """
import ctypes, json, os, struct, sys
nvml = ctypes.CDLL("libnvidia-ml.so.1")
def read(form, name, *arguments, start=b""):
    buffer = ctypes.create_string_buffer(start, struct.calcsize(form))
    result = getattr(nvml, "nvml" + name)(*(buffer if one is ... else one for one in arguments))
    return [result, *(one.rstrip(b"\\0").decode() if isinstance(one, bytes) else one
                      for one in struct.unpack(form, buffer))]
def start():
    assert nvml.nvmlInit_v2() == 0
    return ctypes.c_void_p(read("P", "DeviceGetHandleByIndex_v2", 0, ...)[1])
def show(*values):
    print(json.dumps(values), flush=True)
"""


@pytest.fixture
def service(tmp_path):
    with ShareService(env={"STANDIN_MEMORY": "256", "STANDIN_DRIVER": "580.65.06",
                           "STANDIN_HOST": str(tmp_path)}) as running:
        yield running


def run(service, share, program, **env):
    """Returns what the program shows, and its standard error."""
    done = subprocess.run([sys.executable, "-S", "-c", PRELUDE + program], env=service.client_env(share, **env),
                          capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def test_it_exports_its_table_and_nothing_else():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", BUILD / "guest/libnvidia-ml.so.1"], text=True)
    assert {line.split()[-1] for line in listing.splitlines()} == {row.symbol for row in table.read_table("nvml.txt")}


def test_it_describes_the_card_without_a_worker(service):
    share = service.add(64 * MIB)
    card = service.cards()[0]
    shown, errors = run(service, share, f"""
card = start()
show(read("I", "DeviceGetCount_v2", ...), read("96s", "DeviceGetName", card, ..., 96),
     read("96s", "DeviceGetUUID", card, ..., 96), read("80s", "SystemGetDriverVersion", ..., 80),
     read("16s5I32s", "DeviceGetPciInfo_v3", card, ...), read("16s5I32s", "DeviceGetPciInfo", card, ...)[-1],
     [read("P", name, text, ...) == [0, card.value] for name, text in [
         ("DeviceGetHandleByUUID", b"{card['uuid']}"), ("DeviceGetHandleByPciBusId_v2", b"00000000:01:00.0"),
         ("DeviceGetHandleByPciBusId_v2", b"01:00.0"), ("DeviceGetHandleByPciBusId_v2", b"0:1:0")]],
     read("I", "DeviceGetMigMode", card, ..., ..., start=b"\\1"))
""")
    assert shown == [[0, 1], [0, card["name"]], [0, card["uuid"]], [0, "580.65.06"],
                     [0, "0000:01:00.0", 0, 1, 0, 0x1b8010de, 0x119e10de, "00000000:01:00.0"], "", [True] * 4,
                     [0, 0]]
    assert errors == "" and service.workers() == []


def test_it_shows_only_this_guests_memory_and_processes(service):
    own, other = service.add(64 * MIB), service.add(128 * MIB)
    with holding(service, own, 8 * MIB) as pid, holding(service, other, 100 * MIB):
        shown, _ = run(service, own, f"""
card, count = start(), ctypes.c_uint(0)
too_small = nvml.nvmlDeviceGetComputeRunningProcesses_v3(card, ctypes.byref(count), None)
show(read("3Q", "DeviceGetMemoryInfo", card, ...),
     read("I4Q", "DeviceGetMemoryInfo_v2", card, ..., start=struct.pack("I", 0x2000028)), too_small, count.value,
     read("IQ2I", "DeviceGetComputeRunningProcesses_v3", card, ctypes.byref(count), ...),
     read("IQ2I", "DeviceGetComputeRunningProcesses", card, ctypes.byref(count), ...),
     read("99s", "SystemGetProcessName", {pid}, ..., 99)[1].partition("\\0")[0])
""")
        used = service.status(own)["used_bytes"]
    assert 8 * MIB < used < 16 * MIB
    assert shown == [[0, 64 * MIB, 64 * MIB - used, used], [0, 0x2000028, 64 * MIB, 0, 64 * MIB - used, used],
                     INSUFFICIENT_SIZE, 1, [0, pid, used, 2**32 - 1, 2**32 - 1], [0, pid, used, 0, 0], sys.executable]


def test_it_shows_each_card_of_the_share_whatever_cuda_may_see(monkeypatch):
    with ShareService(env={"STANDIN_GPUS": "3"}) as service:
        cards = service.cards()[::-2]
        share = service.add(64 * MIB, gpus=[card["address"] for card in cards])
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
        with holding(service, share, 8 * MIB) as pid:
            shown, _ = run(service, share, """
start()
cards = [ctypes.c_void_p(read("P", "DeviceGetHandleByIndex_v2", index, ...)[1]) for index in (0, 1)]
show(read("I", "DeviceGetCount_v2", ...)[1], read("P", "DeviceGetHandleByPciBusId_v2", b"02:00.0", ...)[0],
     read("P", "DeviceGetHandleByPciBusId_v2", b"01:00.0", ...)[1] == cards[1].value,
     *([read("I", "DeviceGetIndex", card, ...)[1], read("96s", "DeviceGetUUID", card, ..., 96)[1],
        read("3Q", "DeviceGetMemoryInfo", card, ...)[3] >> 20,
        read("IQ2I", "DeviceGetComputeRunningProcesses_v3", card, ctypes.byref(ctypes.c_uint(1)), ...)[1]]
       for card in cards))
""")
    assert shown == [2, NOT_FOUND, True, [0, cards[0]["uuid"], 0, 0], [1, cards[1]["uuid"], 9, pid]]


def test_wrong_calls_fail_and_only_a_change_names_itself(service):
    shown, errors = run(service, service.add(64 * MIB), """
early = read("I", "DeviceGetCount_v2", ...)[0]
card = start()
show(early, nvml.nvmlDeviceGetCount_v2(None), read("I", "DeviceGetIndex", None, ...)[0],
     read("P", "DeviceGetHandleByIndex_v2", 1, ...)[0], read("P", "DeviceGetHandleByPciBusId_v2", b"1:", ...)[0],
     read("P", "DeviceGetHandleByPciBusId_v2", b"0000:02:00.0", ...)[0], read("2s", "DeviceGetName", card, ..., 2)[0],
     read("I", "DeviceGetTemperature", card, 0, ...)[0], nvml.nvmlDeviceSetComputeMode(card, 3),
     nvml.nvmlShutdown(), nvml.nvmlShutdown())
""")
    assert shown == [UNINITIALIZED, *[INVALID_ARGUMENT] * 4, NOT_FOUND, INSUFFICIENT_SIZE, NOT_SUPPORTED, NOT_SUPPORTED,
                     0, UNINITIALIZED]
    assert errors.startswith("gpuvm: a shared GPU does not support nvmlDeviceSetComputeMode")
    assert errors.count("\n") == 1


def test_it_survives_a_fork_and_notices_that_the_service_is_gone(service):
    share = service.add(64 * MIB)
    program = """
card = start()
if os.fork() == 0:
    os._exit(read("3Q", "DeviceGetMemoryInfo", card, ...)[1] >> 20)
show(os.waitstatus_to_exitcode(os.wait()[1]))
sys.stdin.read()
show(read("3Q", "DeviceGetMemoryInfo", card, ...)[0])
"""
    with subprocess.Popen([sys.executable, "-S", "-c", PRELUDE + program], env=service.client_env(share), text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline()) == [64]
        service.stop()
        assert json.loads(process.communicate()[0]) == [LOST]
    shown, errors = run(service, share, "show(nvml.nvmlInit_v2())", GPUVM_SHARE_DEVICE="/absent")
    assert shown == [NOT_LOADED] and "this guest has no share" in errors
