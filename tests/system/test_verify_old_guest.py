"""verify --ssh on a guest that has only BusyBox, glibc 2.17 from 2012 and, in one test, the stand-in driver."""

import os
import shutil
import subprocess

import pytest

from support.outcome import BUILD
from support.sandbox import STAND_IN
from support.waiting import processes

MOUNTS = 'mount --bind /dev "$1/dev" && mount -t proc proc "$1/proc" && shift && exec "$@"'


def make_root(root, libraries):
    for name in ("bin", "dev", "proc", "tmp", "usr/lib64"):
        (root / name).mkdir(parents=True)
    shutil.copytree(libraries, root / "lib64", symlinks=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    for applet in ("sh", "uname", "mktemp", "head", "chmod", "wc", "rm"):
        (root / "bin" / applet).symlink_to("busybox")


@pytest.fixture
def old_guest(sandbox, sshd):
    libraries = os.environ.get("GPUVM_OLD_GLIBC")
    if not libraries:
        pytest.skip("needs glibc 2.17, which scripts/test fetches if micromamba, mamba or conda is installed")
    root = sandbox.folder / "old"
    make_root(root, libraries)
    assert "version 2.17" in subprocess.run(["chroot", root, "/lib64/libc.so.6"], capture_output=True, text=True).stdout
    sshd.start(f"ForceCommand env -i PATH=/bin STANDIN_GPUS=2 {shutil.which('chroot')} {root} /bin/sh -s",
               wrapper=["sh", "-c", MOUNTS, "sh", root])
    return root


def test_passes_and_leaves_no_file_or_process(sandbox, sshd, old_guest):
    for library in STAND_IN.iterdir():
        shutil.copy(library, old_guest / "usr/lib64")
    shutil.copy(BUILD / "gpuvm-probe", old_guest)
    alone = subprocess.run(["chroot", old_guest, "/gpuvm-probe", "--version"], capture_output=True, text=True)
    assert "GLIBC_" in alone.stderr
    before = sorted(old_guest.rglob("*"))

    outcome = sandbox.gpuvm("verify", "--ssh", "127.0.0.1", *sshd.login).ok()

    assert len(outcome.checks("pass")) == 2 * 9 + 1
    assert sorted(old_guest.rglob("*")) == before
    assert processes(lambda process: os.readlink(process / "root") == str(old_guest)) == []


def test_without_a_driver(sandbox, sshd, old_guest):
    outcome = sandbox.gpuvm("verify", "--ssh", "127.0.0.1", *sshd.login)
    assert (outcome.status, outcome.codes) == (1, ["driver-missing"])
