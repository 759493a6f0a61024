"""libvirt without its daemon: the real QEMU driver inside the calling process, and the test driver."""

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
    return f"""<domain type='{kind}'>
  <name>{name}</name>{extra}
  <memory unit='MiB'>128</memory>
  <os>
    <type arch='x86_64' machine='{machine}'>hvm</type>
  </os>
  <devices>
    <graphics type='vnc' autoport='yes' listen='127.0.0.1' passwd='secret'/>{devices}
  </devices>
</domain>
"""


def hostdev(bus, function=0, inside=""):
    return f"""
    <hostdev mode='subsystem' type='pci' managed='yes'>
      <source><address domain='0' bus='{bus}' slot='0' function='{function}'/></source>{inside}
    </hostdev>"""


def mock_uri(folder, *domains):
    """A test:/// connection on which these domains are running."""
    path = folder / "node.xml"
    path.write_text(f"<node>{''.join(domains)}</node>")
    return f"test://{path}"


class Embedded:
    """Makes qemu:///embed the sandbox's default connection."""

    def __init__(self, sandbox, cache):
        self.sandbox = sandbox
        root = sandbox.folder / "qemu"
        (root / "etc").mkdir(parents=True)
        (root / "etc/qemu.conf").write_text(QEMU_CONF)
        # What libvirt has learnt about QEMU takes seconds to learn again.
        (root / "cache/qemu").mkdir(parents=True)
        (root / "cache/qemu/capabilities").symlink_to(cache)
        sandbox.env["LIBVIRT_DEFAULT_URI"] = f"qemu:///embed?root={root}"

    def virsh(self, *arguments, **options):
        return self.sandbox.run("virsh", "-q", *arguments, **options).ok().out

    def dump(self, name="vm"):
        return self.virsh("dumpxml", "--inactive", "--security-info", name)

    def define(self, xml):
        self.virsh("define", "/dev/stdin", input=xml)

    def settle(self, xml, name="vm"):
        """Defines twice, since libvirt sorts the controllers that it added when it next reads the definition."""
        self.define(xml)
        self.define(self.dump(name))
        return self.dump(name)
