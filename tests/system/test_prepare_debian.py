"""The guest's side of prepare in a real Debian 12 root, with Debian's own packages and no card."""

import os
import re
import shutil
import subprocess
import uuid

import pytest

from support.chroot import run_in
from support.outcome import BUILD, Outcome
from support.prepare import PASCAL, PrepareOutput, script

pytestmark = pytest.mark.slow

# As with an old cloud image, Debian's archive no longer has the headers of this kernel.
OLD_KERNEL = "6.1.0-1-cloud-amd64"
UNAME = '#!/bin/sh\nif [ "$*" = -r ]; then cat /kernel; else exec uname.distrib "$@"; fi\n'
# No module can load in a chroot, so this modprobe gives the answer of a kernel that has no card.
MODPROBE = """#!/bin/sh
[ "$*" = nvidia ] || exec /usr/sbin/modprobe "$@"
echo "modprobe: ERROR: could not insert 'nvidia_current': No such device" >&2
exit 1
"""


class Guest:
    """A real Debian root folder, in which uname and modprobe are replaced."""

    def __init__(self, root):
        self.root = root
        (root / "sys/bus/pci/devices").mkdir(parents=True)
        (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
        (root / "usr/sbin/policy-rc.d").chmod(0o755)
        self.boot(OLD_KERNEL)
        self.output("sh", "-c", "dpkg-divert --rename --add $(dpkg -L coreutils | grep bin/uname)")
        for path, text in (("usr/bin/uname", UNAME), ("usr/local/bin/modprobe", MODPROBE)):
            (root / path).write_text(text)
            (root / path).chmod(0o755)

    def boot(self, kernel):
        (self.root / "kernel").write_text(f"{kernel}\n")
        (self.root / "boot_id").write_text(f"{uuid.uuid4()}\n")

    def output(self, *command):
        completed = run_in(self.root, *command)
        assert completed.returncode == 0, completed
        return completed.stdout

    def prepare(self, cards, offline=False, **settings):
        return PrepareOutput(run_in(self.root, "sh", "-s", input=script(cards, **settings), offline=offline,
                                    timeout=3000))

    def files(self):
        """Returns the path, size and change time of every file."""
        listing = subprocess.run(["find", self.root, "!", "-type", "d", "-printf", r"%P %s %C@\n"], check=True,
                                 capture_output=True, text=True)
        return set(listing.stdout.splitlines())

    def verify(self):
        """Runs this machine's gpuvm in the guest. Its libraries are copied too, which does not affect the probe."""
        folder = self.root / "opt/gpuvm"
        folder.mkdir(exist_ok=True)
        shutil.copy(BUILD / "gpuvm", folder)
        libraries = subprocess.run(["ldd", BUILD / "gpuvm"], check=True, capture_output=True, text=True).stdout
        for library in re.findall(r"(/\S+) \(0x", libraries):
            shutil.copy(library, folder)
        return Outcome(run_in(self.root, "/opt/gpuvm/ld-linux-x86-64.so.2", "--library-path", "/opt/gpuvm",
                              "/opt/gpuvm/gpuvm", "verify", "--local", "--json", offline=True))


@pytest.fixture
def debian(sandbox):
    if not shutil.which("mmdebstrap") or os.uname().machine != "x86_64":
        pytest.skip("needs mmdebstrap on x86-64")
    root = sandbox.folder / "debian"
    # The mount namespace keeps mmdebstrap's mounts away from the machine, even after a kill.
    subprocess.run(["unshare", "--mount", "mmdebstrap", "--quiet", "--mode=root", "--variant=apt",
                    "--include=initramfs-tools,kmod", "--dpkgopt=force-unsafe-io", "bookworm", root], check=True)
    return Guest(root)


def test_installs_once_and_then_only_the_card_is_missing(sandbox, debian):
    assert debian.verify().codes == ["driver-missing"]

    first = debian.prepare(PASCAL).ok()

    [kernel] = [folder.name for folder in (debian.root / "lib/modules").iterdir() if (folder / "build").is_symlink()]
    assert kernel in first.all("reboot")[0]
    assert debian.output("dpkg-query", "-W", "-f", "${Version}", "libcuda1").startswith(f"{first.driver}-")
    assert debian.output("/usr/sbin/dkms", "status") == f"nvidia-current/{first.driver}, {kernel}, x86_64: installed\n"
    assert "gpuvm-nouveau.conf" in debian.output("lsinitramfs", f"/boot/initrd.img-{kernel}")
    assert not (debian.root / "usr/bin/Xorg").exists()
    held = set(debian.output("apt-mark", "showhold").split())
    assert {"nvidia-kernel-dkms", "libcuda1", "libnvidia-ml1", "nvidia-smi", "firmware-nvidia-gsp"} <= held
    assert not any(name.startswith("linux-") for name in held)

    before = debian.files()
    assert debian.prepare(PASCAL, offline=True).ok().lines == first.lines[-3:]
    assert debian.files() == before

    debian.boot(kernel)
    rebooted = debian.prepare(PASCAL, offline=True).ok()
    assert [kind for kind, _ in rebooted.lines] == ["driver", "warning", "done"]
    assert (rebooted.driver, rebooted.warnings) == (first.driver, ["driver-missing"])

    before = debian.files()
    assert debian.prepare(PASCAL, offline=True).ok().lines == rebooted.lines
    assert debian.files() == before

    outcome = debian.verify()
    assert (outcome.status, outcome.codes) == (1, ["gpu-missing"]), outcome

    # The guest now gets a card that exists only in sysfs, and that no module has taken.
    shutil.copytree(sandbox.add_device("0000:05:00.0", driver=None), debian.root / "sys/bus/pci/devices/0000:05:00.0")
    outcome = debian.verify()
    assert (outcome.status, set(outcome.codes)) == (1, {"driver-missing"}), outcome
    assert "is not on NVIDIA's driver" in outcome.check("device-query")["message"]
