"""Cards for the fake machine on which `verify --local` runs, at the addresses that the stand-in driver reports."""

# The addresses of the stand-in driver's first three GPUs.
A, B, C = "0000:01:00.0", "0000:02:00.0", "0000:03:00.0"
P4, P100, RTX_4060, RTX_5090 = "10de:1bb3", "10de:15f8", "10de:2882", "10de:2b85"
H100_PCIE, H200, B200, GB10 = "10de:2331", "10de:2335", "10de:2901", "10de:2e12"


def add_gpus(sandbox, count, ids=P4, driver="nvidia"):
    """Adds `count` GPUs, each in a PCIe Gen3 slot with 16 lanes."""
    for number in range(1, count + 1):
        port = f"0000:00:{number:02x}.0"
        sandbox.add_device(f"0000:{number:02x}:00.0", ids, driver=driver, bridges=[port])
        sandbox.write(f"sys/devices/pci0000:00/{port}/max_link_width", "16\n")
        sandbox.write(f"sys/devices/pci0000:00/{port}/max_link_speed", "8.0 GT/s PCIe\n")


def add_switches(sandbox):
    """Adds the four NVSwitches of an HGX H100 or H200 board."""
    for number in range(4):
        sandbox.add_device(f"0000:2{number}:00.0", "10de:22a3", "068000", driver="nvidia-nvswitch")


def load_module(sandbox, version="580.95.05", flavour="open", parameters=""):
    """Writes the files in /sys and /proc that show NVIDIA's kernel module as loaded."""
    banner = "Open Kernel Module for x86_64" if flavour == "open" else "x86_64 Kernel Module"
    sandbox.write("sys/module/nvidia/version", f"{version}\n")
    sandbox.write("proc-driver/nvidia/version", f"NVRM version: NVIDIA UNIX {banner}  {version}  Release Build\n")
    sandbox.write("proc-driver/nvidia/params", f"ModifyDeviceFiles: 1\n{parameters}\n")


def xid(gpu, number, text="pid=1, name=python3"):
    """Returns the line that NVIDIA's driver writes to the kernel log for an Xid error."""
    return f"NVRM: Xid (PCI:{gpu.removesuffix('.0')}): {number}, {text}"
