"""The service for shared GPUs: its records, its files, its restarts, and the sandbox of its workers."""

import grp
import json
import os
import pwd
import shutil
import signal
import socket
import struct
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from support.share_service import BUILD, FIRST_SEAT, HEADER, SMALLEST_FILE, ShareService

MIB = 1 << 20
ASKING = 1
OUT_OF_MEMORY, UNAVAILABLE = 2, 46
# This program makes the call that each line of its input names, and prints the CUDA result.
CLIENT = """
import ctypes, sys
cuda, word = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t
out = word()
def init(): return cuda.cuInit(0)
def start(): return init() or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(out), 0) or cuda.cuCtxSetCurrent(out)
def allocate(mib): return cuda.cuMemAlloc_v2(ctypes.byref(out), word(mib << 20))
def measure(): return cuda.cuMemGetInfo_v2(ctypes.byref(word()), ctypes.byref(word()))
for line in sys.stdin:
    print(eval(line), flush=True)
"""


class Client:
    def __init__(self, service, share):
        self.process = subprocess.Popen([sys.executable, "-Sc", CLIENT], env=service.client_env(share), text=True,
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def __call__(self, call):
        print(call, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())

    def end(self):
        """Lets the program end, and returns its standard error."""
        return self.process.communicate(timeout=60)[1]


@pytest.fixture
def service():
    with ShareService() as running:
        yield running


@pytest.fixture
def connect():
    """A function of a service and a share that starts a Client. By default the client makes a context."""
    clients = []

    def start(service, share, starts=True):
        clients.append(Client(service, share))
        assert not starts or clients[-1]("start()") == 0
        return clients[-1]
    yield start
    for client in clients:
        client.process.kill()
        client.process.wait()


def test_a_share_has_a_sparse_private_file_that_goes_with_its_record(service, connect):
    share = service.add(64 * MIB, file_bytes=8 << 30)
    status = service.memory_file(share).stat()
    assert (status.st_size, status.st_mode & 0o777) == (8 << 30, 0o600) and status.st_blocks * 512 <= 2 * MIB
    assert os.path.ismount(service.run_dir / "memory")
    client = connect(service, share)
    service.remove(share)
    assert client("measure()") == UNAVAILABLE and "was taken away" in client.end()
    assert list((service.run_dir / "memory").iterdir()) == []
    service.wait_until(lambda: service.children("meter") + service.workers() == [])


def test_only_a_shared_card_has_a_meter_and_the_service_loads_no_driver():
    with ShareService(env={"STANDIN_GPUS": "2"}) as service:
        assert service.children("meter") == []
        service.add(64 * MIB, gpu="0000:02:00.0")
        assert service.children("meter") == service.children("meter", "0000:02:00.0") != []
        assert "libnvidia-ml" not in Path(f"/proc/{service.process.pid}/maps").read_text()


@pytest.mark.parametrize("damage", ["{", {"version": 2}, {"uuid": "../x"}, {"memory_bytes": -1}, {"file_bytes": 1},
                                    {"file_bytes": 1 << 62}])
def test_a_damaged_record_gets_no_file_and_harms_no_other_share(service, damage):
    good, bad = service.add(64 * MIB), str(uuid.uuid4())
    record = {**json.loads(service.record_file(good).read_text()), "uuid": bad}
    service.record_file(bad).write_text(damage if isinstance(damage, str) else json.dumps({**record, **damage}))
    assert bad in service.wait_until(lambda: service.status().get(bad))["fault"]
    assert service.status(good)["fault"] == "" and not service.memory_file(bad).exists()


def test_shares_never_add_up_to_more_than_the_card(service, connect):
    first = service.add(900 * MIB)
    second = service.add(100 * MIB, expect_fault=True)
    assert "has 60 MiB left" in service.status(second)["fault"]
    refused = connect(service, second, starts=False)
    assert refused("start()") == UNAVAILABLE and "does not fit" in refused.end()
    service.change(first, 860 * MIB)
    service.wait_until(lambda: service.status(second)["fault"] == "")
    service.change(first, 861 * MIB, expect_fault=True)
    assert [service.status(share)["memory_bytes"] for share in (first, second)] == [860 * MIB, 100 * MIB]


def test_a_lower_limit_holds_new_allocations_and_ends_no_work(service, connect):
    share = service.add(64 * MIB)
    client = connect(service, share)
    assert client("allocate(40)") == 0
    service.change(share, 16 * MIB)
    # The calls go on for longer than the service lets a share settle, and then be beyond its limit.
    assert client("max(measure() + (__import__('time').sleep(0.1) or 0) for _ in range(28))") == 0
    assert client("allocate(2)") == OUT_OF_MEMORY and client("measure()") == 0
    service.change(share, 64 * MIB)
    assert client("allocate(2)") == 0


def test_a_guest_gets_its_file_without_a_driver_and_the_gpu_once_there_is_one(tmp_path, connect):
    shutil.copy(BUILD / "tests/standin/libcuda.so.1", tmp_path)
    (tmp_path / "libnvidia-ml.so.1").touch()
    tmp_path.chmod(0o755)
    with ShareService(env={"LD_LIBRARY_PATH": str(tmp_path)}) as service:
        share = service.add(64 * MIB, gpu="0000:01:00.0", expect_fault=True)
        assert "no working NVIDIA driver" in service.status(share)["fault"] and service.cards() == []
        assert service.memory_file(share).stat().st_size == SMALLEST_FILE
        shutil.copy(BUILD / "tests/standin/libnvidia-ml.so.1", tmp_path / "draft")
        (tmp_path / "draft").replace(tmp_path / "libnvidia-ml.so.1")
        service.wait_until(lambda: service.status(share)["fault"] == "")
        connect(service, share)


def test_a_hung_nvml_holds_up_no_other_call_and_no_report_of_a_death(service, connect):
    share = service.add(64 * MIB)
    client, other = connect(service, share), connect(service, share)
    meter, = service.children("meter")
    os.kill(meter, signal.SIGSTOP)
    other.process.kill()
    service.wait_until(lambda: service.status(share)["processes"] == 1)
    assert client("cuda.cuCtxSynchronize()") == 0
    os.kill(meter, signal.SIGKILL)
    assert client("measure()") == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_keeps_the_file_and_ends_only_the_programs(service, connect, number):
    share, gone = service.add(64 * MIB), service.add(64 * MIB)
    client = connect(service, share)
    inode, (worker,) = service.memory_file(share).stat().st_ino, service.workers()
    service.stop(number)
    service.remove(gone)
    service.start()
    service.wait_until(lambda: share in service.status() and not is_running(worker))
    assert service.memory_file(share).stat().st_ino == inode and not service.memory_file(gone).exists()
    assert client("measure()") == UNAVAILABLE and "the host's service" in client.end()
    connect(service, share)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_text() != ""
    except OSError:
        return False


def test_a_second_service_is_refused(service):
    second = subprocess.run([BUILD / "gpuvm-share", "serve", "--state-dir", service.state_dir, "--run-dir",
                             service.run_dir], capture_output=True, text=True, timeout=60)
    assert second.returncode == 4 and "another service" in second.stderr


def test_a_file_changes_its_size_only_when_nobody_has_it_open(service):
    share = service.add(64 * MIB)
    with service.memory_file(share).open("rb"):
        service.change(share, 32 * MIB, file_bytes=2 * SMALLEST_FILE)
        assert service.memory_file(share).stat().st_size == SMALLEST_FILE
    service.wait_until(lambda: service.memory_file(share).stat().st_size == 2 * SMALLEST_FILE)


def take_first_seat(file):
    """Asks for a worker as a guest's program does. No kernel will ever mark this seat as dead."""
    os.pwrite(file.fileno(), struct.pack("II", 1234, ASKING), FIRST_SEAT)


def test_the_first_program_after_a_reset_of_the_guest_ends_the_older_workers(service, connect):
    share = service.add(64 * MIB)
    with service.memory_file(share).open("r+b") as qemu:
        take_first_seat(qemu)
        old, = service.wait_until(service.workers)
        client = connect(service, share)
        service.wait_until(lambda: old not in service.workers() and os.pread(qemu.fileno(), 8, FIRST_SEAT) == bytes(8))
        assert client("measure()") == 0


def test_a_guest_that_vanishes_loses_its_workers_and_its_pages(service, connect):
    share = service.add(64 * MIB)
    with service.memory_file(share).open("r+b") as qemu:
        take_first_seat(qemu)
        os.pwrite(qemu.fileno(), b"secret", SMALLEST_FILE - MIB)
        service.wait_until(service.workers)
    service.wait_until(lambda: not service.workers() and service.memory_file(share).stat().st_blocks * 512 <= 2 * MIB)
    with service.memory_file(share).open("rb") as qemu:
        assert os.pread(qemu.fileno(), 6, SMALLEST_FILE - MIB) == bytes(6)
        assert os.pread(qemu.fileno(), 15, HEADER) == b"gpuvm-share-mem"
    connect(service, share)


def test_a_truncated_file_is_mended_and_harms_no_other_share(service, connect):
    share, other = service.add(64 * MIB), service.add(64 * MIB)
    victim, bystander = connect(service, share), connect(service, other)
    os.truncate(service.memory_file(share), 0)
    victim.process.kill()
    service.wait_until(lambda: service.memory_file(share).stat().st_size == SMALLEST_FILE
                       and not service.workers(share))
    assert bystander("measure()") == 0

    def works():
        client = connect(service, share, starts=False)
        return client("start()") == 0
    service.wait_until(works)


def test_each_guests_workers_have_their_own_user_and_no_privileges(service, connect):
    users = set()
    for share in (service.add(64 * MIB), service.add(64 * MIB)):
        connect(service, share)
        process = Path(f"/proc/{service.workers(share)[0]}")
        status = {key: value.split() for key, _, value in
                  (line.partition(":") for line in (process / "status").read_text().splitlines())}
        user, = {int(number) for number in status["Uid"] + status["Gid"]}
        users.add(user)
        assert user not in [entry.pw_uid for entry in pwd.getpwall()] + [entry.gr_gid for entry in grp.getgrall()]
        assert {int(status[name][0], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")} == {0}
        assert (status["Groups"], status["NoNewPrivs"], status["Seccomp"]) == ([], ["1"], ["2"])
        for kind in ("net", "ipc", "mnt"):
            assert (process / "ns" / kind).readlink() != Path(f"/proc/{service.process.pid}/ns/{kind}").readlink()
        assert (process / "oom_score_adj").read_text() == "1000\n"
        limits = {line[:26].strip(): line[26:].split()[1] for line in (process / "limits").read_text().splitlines()}
        assert limits["Max core file size"] == "0"
        assert "unlimited" not in [limits[f"Max {name}"] for name in ("data size", "processes", "open files")]
        assert not any((process / "root" / name).exists() for name in ("etc/passwd", "usr/bin", "dev/tty", "dev/kvm"))
        assert not any("memory" in str(fd.readlink()) and share in str(fd.readlink())
                       for fd in (process / "fd").iterdir())
    assert len(users) == 2


def test_a_worker_reaches_nothing_outside_its_sandbox_and_cannot_flood_the_log(sandbox, tmp_path, connect):
    # pytest's own folder above this one is for root alone.
    libraries = tmp_path / "libraries"
    libraries.mkdir()
    libraries.chmod(0o777)
    shutil.copy(BUILD / "tests/faults/prying/libcuda.so.1", libraries)
    sandbox.write("public", "")
    name = str(uuid.uuid4())
    with socket.create_server(("127.0.0.1", 0)) as port, socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind("\0" + name)
        abstract.listen()
        env = {"LD_LIBRARY_PATH": f"{libraries}:{BUILD}/tests/standin", "PRYING_FILE": str(sandbox.folder / "public"),
               "PRYING_FOLDER": str(libraries), "PRYING_PORT": str(port.getsockname()[1]), "PRYING_SOCKET": name,
               "PRYING_PID": str(os.getpid())}
        with ShareService(env=env) as service:
            client = connect(service, service.add(64 * MIB), starts=False)
            client("init()")
            client.end()
            service.wait_until(lambda: "noise" in service.log() and not service.workers())
            lines = service.log().splitlines()
    outcomes, = (line.partition("outcomes:")[2] for line in lines if "outcomes:" in line)
    assert dict(word.split("=") for word in outcomes.split()) == {
        "read": "ENOENT", "write": "EROFS", "cache": "allowed", "port": "EPERM", "socket": "ECONNREFUSED",
        "see": "ENOENT", "signal": "EPERM", "fork": "EPERM", "exec": "EPERM", "unshare": "EPERM", "outlive": "EPERM"}
    assert len(lines) < 100


def test_a_worker_that_cannot_start_gives_the_program_the_reason(tmp_path, connect):
    (tmp_path / "libcuda.so.1").touch()
    tmp_path.chmod(0o755)
    with ShareService(env={"LD_LIBRARY_PATH": f"{tmp_path}:{BUILD}/tests/standin"}) as service:
        client = connect(service, service.add(64 * MIB), starts=False)
        assert client("start()") == UNAVAILABLE
        assert f"could not start: {tmp_path}/libcuda.so.1: file too short" in client.end()
