"""`prepare` for a guest with a share, against the fake guests. test_share_guests.py has guests that really boot."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support.chroot import run_in
from support.fake_guest import ISOLATION, assert_changes_nothing, offer
from support.outcome import BUILD
from support.prepare import HOPPER, PASCAL
from support.wheels import RPATH, compile_c, make_library

LIBRARIES = ["libcuda.so.1", "libcudart.so.12", "libcudart.so.13", "libnvidia-ml.so.1", "libgpuvm-preload.so",
             "libgpuvm-preload-32.so"]
PRELOAD_LIST = "etc/ld.so.preload"
PRELOAD_ENTRY = "/usr/lib/gpuvm-share/$LIB/libgpuvm-preload.so\n"
FOLDER = "usr/local/lib/gpuvm-share"
UNIT = "etc/systemd/system/gpuvm-share-device.service"
SHARE = {"call": "share_file() { cat /fake/share/$1; }; prepare_share", "host_driver": "580.95.05",
         "share_files": f"'share-device {' '.join(LIBRARIES)}'"}


@pytest.fixture
def share_guest(make_guest):
    """A function that makes a fake guest with the real ldconfig, in which the script for the device succeeds."""
    def make(release, **options):
        guest = make_guest(release, **options)
        shutil.copy(Path("/sbin/ldconfig.real") if Path("/sbin/ldconfig.real").exists() else "/sbin/ldconfig",
                    guest.root / "fake/ldconfig")
        shutil.copytree(BUILD / "guest", guest.root / "fake/share")
        guest.write("fake/share/share-device", "#!/bin/sh\n")
        guest.write("etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n")
        guest.write("etc/group", "root:x:0:\n")
        (guest.root / "usr/bin/gzip").symlink_to("/host/usr/bin/gzip")
        if release.startswith("debian"):
            add_modules(guest)
        return guest
    return make


def add_modules(guest):
    guest.write(f"lib/modules/{guest.kernel}/modules.builtin",
                "".join(f"kernel/{name}.ko\n" for name in ("nfit", "nd_pmem", "dax_pmem", "device_dax")))


def test_installs_no_package_and_updates_by_renaming(share_guest):
    guest = share_guest("debian 12")
    guest.log_in_as_user()
    assert guest.prepare(HOPPER, **SHARE).ok().all("share") == ["ready"]
    assert guest.calls("apt") == [] and guest.read("etc/group").endswith("gpuvm-share:x:900:ci\n")
    assert (guest.root / FOLDER / "libcudart.so").readlink().name == "libcudart.so.13"
    assert_changes_nothing(guest, HOPPER, **SHARE)

    installed, newer = guest.root / FOLDER / "libcuda.so.1", guest.root / "fake/share/libcuda.so.1"
    old = installed.read_bytes()
    newer.write_bytes(old + b"newer")
    with installed.open("rb") as in_use:
        assert guest.prepare(HOPPER, **SHARE).ok().all("step") == [f"install /{FOLDER}/libcuda.so.1"]
        assert in_use.read() == old and installed.read_bytes() == newer.read_bytes()


@pytest.mark.parametrize("rule, is_first", [("000_cuda.conf", True), ("0.conf", False)])
def test_comes_before_a_toolkit_or_says_so(share_guest, rule, is_first):
    guest = share_guest("debian 12")
    shutil.copytree(BUILD / "guest", guest.root / "usr/local/cuda/lib64")
    guest.write(f"etc/ld.so.conf.d/{rule}", "/usr/local/cuda/lib64\n")
    answer = guest.prepare(HOPPER, **SHARE)
    if is_first:
        answer.ok()
    else:
        assert "from /usr/local/cuda/lib64/" in answer.fails("prepare-failed")["cause"]


def test_ubuntu_gets_the_modules_for_this_kernel_and_for_later_ones(share_guest):
    guest = share_guest("ubuntu 24.04")
    assert guest.prepare(HOPPER, **SHARE).ok().all("share") == ["ready"]
    assert guest.packages == [f"linux-modules-extra-{guest.kernel}", "linux-image-extra-virtual"]
    assert_changes_nothing(guest, HOPPER, **SHARE)


def test_ubuntu_reboots_if_only_a_newer_kernel_has_the_modules(share_guest):
    guest = share_guest("ubuntu 24.04")
    guest.write("fake/offers", "\n".join(offer("ubuntu", "linux-image-extra-virtual", 1)) + "\n")
    first = guest.prepare(HOPPER, **SHARE).ok()
    assert guest.newest_kernel in first.all("reboot")[0] and first.all("share") == []
    guest.boot(guest.newest_kernel)
    assert guest.prepare(HOPPER, **SHARE).ok().all("share") == ["ready"]


def test_a_kernel_without_the_modules_is_refused(share_guest):
    guest = share_guest("rocky 9.6")
    refused = guest.prepare(HOPPER, **SHARE)
    assert "needs the modules nfit" in refused.fails("guest-unsupported")["cause"] and refused.all("step") == []
    add_modules(guest)
    guest.prepare(HOPPER, **SHARE).ok()


@pytest.mark.parametrize("cards, package, runtime", [(HOPPER, "cuda-toolkit-13-0", 13),
                                                     (PASCAL, "cuda-toolkit-12-9", 12)])
def test_the_toolkit_suits_the_hosts_driver_and_docker_comes_alone(share_guest, cards, package, runtime):
    guest = share_guest("debian 12")
    guest.prepare(cards, **SHARE, toolkit="yes", docker="yes").ok()
    assert "docker.io" in guest.packages and [name for name in guest.packages if "cuda" in name] == [package]
    assert not [name for name in guest.installed if "nvidia" in name]
    assert (guest.root / FOLDER / "libcudart.so").readlink().name == f"libcudart.so.{runtime}"
    assert_changes_nothing(guest, cards, **SHARE, toolkit="yes", docker="yes")


def test_from_passthrough_to_a_share_and_back(share_guest):
    guest = share_guest("debian 12")
    driver = guest.prepare(HOPPER).ok().driver
    guest.prepare(HOPPER, **SHARE).ok()
    assert (guest.root / UNIT).exists() and guest.packages == []

    assert guest.prepare(HOPPER).ok().driver == driver and guest.packages == []
    assert [path for path in guest.root.rglob("*gpuvm-share*") if "host" not in path.parts] == []
    assert not (guest.root / PRELOAD_LIST).exists()
    assert_changes_nothing(guest, HOPPER)


def test_a_new_guest_admits_every_ordinary_account(share_guest):
    guest = share_guest("debian 12")
    guest.write("etc/passwd", "root:x:0:0\nsshd:x:100:100\nada:x:1000:1000\nbob:x:1001:1001\nnobody:x:65534:65534\n")
    (guest.root / "usr/bin/id").unlink()
    guest.write("usr/bin/id", "#!/bin/sh\necho 0\n")
    (guest.root / "usr/bin/id").chmod(0o755)
    guest.prepare(HOPPER, **SHARE).ok()
    assert guest.read("etc/group").endswith(":900:\n")
    guest.prepare(HOPPER, **SHARE, new_guest="yes").ok()
    assert guest.read("etc/group").endswith(":900:ada,bob\n")


def test_a_wheel_gets_the_packed_libraries_with_nothing_set(share_guest):
    guest = share_guest("rocky 9.6")
    add_modules(guest)
    packed = (BUILD / "share-files.sh").read_text().replace("share_file()", "unpack()")
    stand_in = "share_file() { if [ $1 = share-device ]; then cat /fake/share/$1; else unpack $1; fi; }"
    guest.prepare(HOPPER, **{**SHARE, "call": f"{packed}{stand_in}; prepare_share"}).ok()
    for library in set((BUILD / "guest").iterdir()) - {BUILD / "guest/libgpuvm-preload-32.so"}:
        assert library.is_symlink() or (guest.root / FOLDER / library.name).read_bytes() == library.read_bytes()

    runtime = make_library(guest.root / "venv/nvidia/libcudart.so.13")
    make_library(guest.root / "venv/torch.so", "", runtime, RPATH + "$ORIGIN/nvidia")
    compile_c(guest.root / "venv/python", """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        int main(void) {
            Dl_info found;
            void* function = dlsym(dlopen("/venv/torch.so", RTLD_NOW), "cudaMalloc");
            return !function || !dladdr(function, &found) || puts(found.dli_fname) < 0;
        }""", "-ldl")
    result = run_in(guest.root, "/venv/python", **ISOLATION)
    assert (result.stdout, result.stderr) == (f"/{FOLDER}/libcudart.so.13\n", "")
    for folder, bits in {"lib": 32, "lib32": 32, "lib/i386-linux-gnu": 32, "lib64": 64}.items():
        path = f"{guest.root}{PRELOAD_ENTRY.strip().replace('$LIB', folder)}"
        assert f"ELF{bits}" in subprocess.check_output(["readelf", "-h", path], text=True)


def test_other_preloaded_libraries_stay_listed(share_guest):
    guest = share_guest("debian 12")
    guest.write(PRELOAD_LIST, "# audit\nlibm.so.6:/usr/lib/gpuvm-share/lib64/libgpuvm-preload.so:librt.so.1")
    (guest.root / "usr/lib/gpuvm-share/lib64").mkdir(parents=True)
    shutil.copy(BUILD / "guest/libgpuvm-preload.so", guest.root / "usr/lib/gpuvm-share/lib64")
    others = "# audit\nlibm.so.6::librt.so.1\n"
    guest.prepare(HOPPER, **SHARE).ok()
    assert guest.read(PRELOAD_LIST) == others + PRELOAD_ENTRY
    assert_changes_nothing(guest, HOPPER, **SHARE)
    # The fake guest fails on any complaint of a loader, so the entry must go before its file does.
    guest.prepare(HOPPER).ok()
    assert guest.read(PRELOAD_LIST) == others


def test_a_library_that_does_not_load_is_never_preloaded(share_guest):
    guest = share_guest("debian 12")
    library = guest.root / "fake/share/libgpuvm-preload.so"
    make_library(library, "", make_library(guest.root / "fake/libmissing.so"))
    [warning] = guest.prepare(HOPPER, **SHARE).ok().findings("warning")
    assert "libmissing.so" in warning["cause"] and not (guest.root / PRELOAD_LIST).exists()
