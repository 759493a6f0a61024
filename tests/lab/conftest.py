import pytest

from support.lab import running_lab

# Puts the lab back as it booted, without gpuvm's help.
RESET = r"""
rm -rf /var/lib/gpuvm/*.json /etc/udev/rules.d/10-gpuvm* /etc/systemd/system/systemd-modules-load.service.d \
    /etc/libvirt/hooks/* /etc/gpuvm
virsh -q "destroy vm; destroy other; undefine other; define /root/vm.xml" 2>/dev/null
echo [] >/var/lib/libvirt/dnsmasq/virbr0.status; ip neighbour flush dev virbr0
for device in /sys/bus/pci/devices/0000:0[123]:*; do
    grep -q vfio "$device/driver_override" || continue
    echo >"$device/driver_override"
    [ ! -e "$device/driver" ] || echo "${device##*/}" >"$device/driver/unbind"
    echo "${device##*/}" >/sys/bus/pci/drivers_probe
done
udevadm settle
"""


@pytest.fixture(scope="session")
def booted_lab():
    with running_lab() as lab:
        yield lab


@pytest.fixture(scope="module")
def two_nodes():
    with running_lab("--numa") as lab:
        yield lab


@pytest.fixture
def lab(booted_lab):
    booted_lab.sh(RESET)
    return booted_lab
