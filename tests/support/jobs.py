"""Jobs on libvirt's test driver. Their guest is the sandbox itself, through a real sshd."""

import json
import subprocess

from support.libvirt import domain_xml, mock_uri
from support.outcome import BUILD
from support.sandbox import Sandbox

SHUT_OFF = "<test:runstate xmlns:test='http://libvirt.org/schemas/domain/test/1.0'>5</test:runstate>"
CARDS = [f"0000:4{number}:00.0" for number in range(1, 5)]


def template_xml(name="base", devices=""):
    return domain_xml(name, devices=devices, extra=SHUT_OFF, kind="test")


class Fleet:
    """A host with four cards on VFIO. A guest sees one card, with the faults that `faults/` names for a leased one."""

    def __init__(self, box, sshd):
        self.box = box
        self.work = box.folder / "work"
        self.state = box.folder / "var/lib/gpuvm"
        self.guest = box.folder / "gpuvm-job"
        self.work.mkdir()
        for number, card in enumerate(CARDS):
            box.add_device(card, driver="vfio-pci", group=number, node=number // 2)
        (box.folder / "guest").mkdir()
        Sandbox(box.folder / "guest").add_device("0000:01:00.0")
        box.write("login", """
            cd; echo chatter; echo chatter >&2
            for card in $(ls faults 2>/dev/null); do
                ! grep -qs $card /var/lib/gpuvm/lease-* || export STANDIN_FAULTS="$(cat faults/$card)"
            done
            eval "$SSH_ORIGINAL_COMMAND"
        """)
        sshd.start(f"ForceCommand sh {box.folder}/login",
                   ["sh", "-c", 'mount --bind "$0" /sys && exec "$@"', box.folder / "guest/sys"])
        box.env["LIBVIRT_DEFAULT_URI"] = mock_uri(box.folder, template_xml(), domain_xml("busy", kind="test"))
        self.login = ["--address", "127.0.0.1", *sshd.login]

    def arguments(self, options, script):
        return ["run", "base", *self.login, *options, "--", "sh", "-c", script]

    def run(self, *options, script="true", **settings):
        return self.box.gpuvm(*self.arguments(options, script), cwd=self.work, **settings)

    def start(self, *options, script):
        return self.box.start(*self.arguments(["--no-verify", *options], script))

    def start_text(self, *options, script):
        return subprocess.Popen(self.box.command(BUILD / "gpuvm", *self.arguments(options, script)), env=self.box.env,
                                cwd=self.work, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def leases(self):
        found = []
        for path in self.state.glob("lease-*.json"):
            try:
                found.append(json.loads(path.read_text()))
            except FileNotFoundError:
                pass
        return sorted(found, key=lambda lease: lease["ticket"])
