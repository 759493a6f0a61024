"""Helpers that use libvirt without its daemon, through its embedded QEMU driver or its test driver."""

QEMU_CONF = """
user = "root"
group = "root"
security_driver = "none"
stdio_handler = "file"
cgroup_controllers = []
namespaces = []
remember_owner = 0
"""


def domain_xml(name="vm", machine="q35", devices="", extra="", kind="qemu"):
    """Returns a small domain definition. `devices` goes into <devices>, and `extra` follows <name>."""
    return f"""<domain type='{kind}'>
  <name>{name}</name>{extra}
  <memory unit='MiB'>128</memory>
  <os>
    <type arch='x86_64' machine='{machine}'>hvm</type>
  </os>
  <devices>
    <graphics type='vnc' passwd='secret'><listen type='none'/></graphics>{devices}
  </devices>
</domain>
"""


def hostdev(bus, function=0, inside=""):
    """Returns a <hostdev> for a PCI function of the host, as an administrator would write it by hand."""
    return f"""
    <hostdev mode='subsystem' type='pci' managed='yes'>
      <source><address domain='0' bus='{bus}' slot='0' function='{function}'/></source>{inside}
    </hostdev>"""


def mock_uri(folder, *domains):
    """Returns the URI of a test driver connection on which these domains are running. A later call replaces them."""
    path = folder / "node.xml"
    path.write_text(f"<node>{''.join(domains)}</node>")
    return f"test://{path}"


class EmbeddedLibvirt:
    """Makes qemu:///embed the default connection of a fake machine, and runs virsh on it."""

    def __init__(self, sandbox, cache):
        self.sandbox = sandbox
        root = sandbox.folder / "qemu"
        (root / "etc").mkdir(parents=True)
        (root / "etc/qemu.conf").write_text(QEMU_CONF)
        # libvirt needs seconds to probe QEMU's capabilities, so the tests share one cache of them.
        (root / "cache/qemu").mkdir(parents=True)
        (root / "cache/qemu/capabilities").symlink_to(cache)
        sandbox.env["LIBVIRT_DEFAULT_URI"] = f"qemu:///embed?root={root}"

    def virsh(self, *arguments, **options):
        """Runs virsh, asserts that it succeeds, and returns its standard output."""
        return self.sandbox.run("virsh", "-q", *arguments, **options).ok().out

    def dump(self, name="vm"):
        """Returns the stored XML of a domain, with its passwords."""
        return self.virsh("dumpxml", "--inactive", "--security-info", name)

    def define(self, xml):
        outcome = self.sandbox.run("virsh", "-q", "define", "/dev/stdin", input=xml)
        # On busy cores, a QEMU that has just started can misread the first command of libvirt's probe.
        if "'qmp_capabilities': JSON parse error" in outcome.err:
            outcome = self.sandbox.run("virsh", "-q", "define", "/dev/stdin", input=xml)
        outcome.ok()

    def settle(self, xml, name="vm"):
        """Defines a domain, and returns its XML in a form that libvirt will not change again.

        That takes two definitions, since libvirt sorts the controllers that it has added only when it next reads the
        XML.
        """
        self.define(xml)
        self.define(self.dump(name))
        return self.dump(name)
