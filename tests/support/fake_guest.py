"""A root with this machine's shell tools, in which guest_programs.sh plays the package managers and the kernel."""

import re
import shutil
import uuid
from pathlib import Path

from support.chroot import run_in
from support.prepare import Answer, script

TOOLS = ("awk cat cut env grep head id install ln mkdir mktemp od paste readlink rm sed seq sort tail tee "
         "timeout touch tr true uniq xargs").split()
STAND_INS = "cloud-init dkms ldconfig modinfo modprobe sleep sudo systemctl uname".split()
APT = "apt-cache apt-get curl dpkg dpkg-query update-initramfs".split()
DNF = "dnf dracut rpm".split()


def offer(origin, names, *versions, empty=False):
    return [f"{origin} {name} {version}{' empty' * empty}" for name in names.split() for version in versions]


def ubuntu_branch(version, flavours=("", "-open"), empty=False):
    branch = version[:3]
    return (offer("ubuntu", " ".join(f"nvidia-dkms-{branch}-server{one}" for one in flavours), version, empty=empty)
            + offer("ubuntu", f"nvidia-fabricmanager-{branch}", version))


# The newest release of branch 580 has no fabric manager, nor has the newest branch.
NVIDIA_COMMON = [
    *offer("nvidia", "nvidia-fabricmanager", "595.71.05-1", "580.95.05-1"),
    *(f"nvidia cuda-toolkit-{one.replace('.', '-')} {one}.0-1" for one in ("13.3", "13.2", "13.0", "12.9", "12.6")),
    "nvidia cuda-toolkit-13 13.3.0-1",
]
PINS = offer("nvidia", " ".join(f"nvidia-driver-pinning-{one}" for one in (610, 595, "595.71.05", 580, "580.95.05")), 1)
OFFERS = {
    "debian": [
        *offer("nvidia", "nvidia-kernel-open-dkms nvidia-kernel-dkms",
               "610.57.04-1", "595.71.05-1", "580.105.08-1", "580.95.05-1", "575.57.08-1"),
        *NVIDIA_COMMON, *PINS,
        *offer("debian", "nvidia-kernel-dkms nvidia-open-kernel-dkms", "535.261.03-1"),
        *offer("debian", "nvidia-tesla-535-kernel-dkms", "535.216.03-3"),
        *offer("debian", "nvidia-tesla-470-kernel-dkms", "470.256.02-1"),
        *offer("debian", "nvidia-cuda-toolkit", "11.8.89~11.8.0-5"),
    ],
    "ubuntu": [
        *offer("nvidia", "nvidia-dkms-open nvidia-dkms", "610.57.04-1", "595.71.05-1"),
        *offer("nvidia", "nvidia-dkms-580-open nvidia-dkms-580", "580.105.08-1", "580.95.05-1"),
        *NVIDIA_COMMON, *PINS,
        *ubuntu_branch("615.71.09-0ubuntu1", empty=True), *ubuntu_branch("595.58.03-0ubuntu1"),
        *ubuntu_branch("580.126.20-0ubuntu1"), *ubuntu_branch("535.309.01-0ubuntu1", empty=True),
        *ubuntu_branch("470.256.02-0ubuntu1", flavours=[""]),
        *offer("ubuntu", "nvidia-cuda-toolkit", "12.0.140~12.0.1-4"),
    ],
    "rhel": [
        *offer("nvidia", "kmod-nvidia-open-dkms kmod-nvidia-latest-dkms",
               "610.57.04", "595.71.05", "580.105.08", "580.95.05", "570.172.08"),
        *offer("nvidia", "nvidia-fabric-manager", "570.172.08"),
        *(line.removesuffix("-1") for line in NVIDIA_COMMON),
    ],
}
# The kernel's variant, the running kernel, and the newest one.
KERNELS = {
    "debian": ("cloud-amd64", "6.1.0-9-cloud-amd64", "6.1.0-40-cloud-amd64"),
    "ubuntu": ("virtual", "6.8.0-90-generic", "6.8.0-100-generic"),
    "rhel": (None, "5.14.0-70.el9.x86_64", "5.14.0-570.el9.x86_64"),
}


class FakeGuest:
    def __init__(self, root, name, version, old_headers=True):
        self.root = root
        family = name if name in OFFERS else "rhel"
        variant, self.kernel, self.newest_kernel = KERNELS[family]
        for folder in ("dev", "proc", "sys", "tmp", "var/lib", "host/usr", "usr/bin", "usr/lib", "etc/modprobe.d"):
            (root / folder).mkdir(parents=True)
        for link, target in (("bin", "usr/bin"), ("lib", "usr/lib"), ("lib64", "host/usr/lib64")):
            (root / link).symlink_to(target)
        for library in Path("/usr/lib").glob("*-linux-*"):
            (root / "usr/lib" / library.name).symlink_to(f"/host{library}")
        for tool, real in (*zip(TOOLS, TOOLS), ("sh", "dash" if variant else "bash")):
            (root / "usr/bin" / tool).symlink_to(f"/host{Path('/usr/bin', real).resolve()}")
        for program in STAND_INS + (APT if variant else DNF):
            self.provide(program)

        kernels = [self.newest_kernel, *[self.kernel] * old_headers]
        headers = (offer(name, " ".join(f"linux-headers-{one}" for one in (variant, *kernels)), 1) if variant
                   else offer(name, "kernel-devel", *kernels))
        self.write("fake/offers", "\n".join([*OFFERS[family], *headers, ""]))
        self.write("fake/installed", f"ca-certificates 1\nlinux-image-{variant} 1\n")
        self.write("fake/newest-kernel", self.newest_kernel)
        self.write(f"lib/modules/{self.kernel}/modules.order", "")
        self.write("etc/os-release", f'ID="{name}"\nVERSION_ID="{version}"\nPRETTY_NAME="{name} {version}"\n')
        self.write("etc/apt/sources.list", "")
        self.write("etc/apt/sources.list.d/own.sources", "Types: deb\nURIs: http://mirror\nComponents: main\n")
        shutil.copy(Path(__file__).with_name("guest_programs.sh"), root / "fake/program")
        self.boot(self.kernel)

    def provide(self, program):
        (self.root / "usr/bin" / program).symlink_to("/fake/program")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def read(self, path):
        return (self.root / path).read_text()

    def boot(self, kernel):
        self.write("fake/kernel", f"{kernel}\n")
        self.write("boot_id", f"{uuid.uuid4()}\n")

    def fail(self, pattern, output, times=1):
        self.write("fake/fail", f"{pattern}\t{output}\n" * times)

    def log_in_as_user(self):
        """Only `id` says so, and the stand-ins believe it."""
        (self.root / "usr/bin/id").unlink()
        self.write("usr/bin/id", '#!/bin/sh\nif [ "$1" = -u ]; then echo 1000; else echo ci; fi\n')
        (self.root / "usr/bin/id").chmod(0o755)

    def prepare(self, cards, **settings):
        self.write("fake/calls", "")
        answer = Answer(run_in(self.root, "sh", "-s", input=script(cards, **settings), borrowed="/usr", offline=True))
        assert list((self.root / "tmp").iterdir()) == [] and answer.err == "", answer
        return answer

    def calls(self, pattern):
        """The last run's command lines that start so."""
        return [line for line in self.read("fake/calls").splitlines() if re.match(pattern, line)]

    @property
    def packages(self):
        """Those that the last run asked for."""
        return [word for line in self.calls("(apt-get|dnf) install") for word in line.split()[2:]
                if not word.startswith(("-", "Dpkg::"))]
