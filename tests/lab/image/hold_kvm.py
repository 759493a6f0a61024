"""Keeps an empty KVM machine open for as long as the lab runs.

Linux patches its scheduler when the first machine comes and when the last one goes. If another CPU runs that code
meanwhile, QEMU 7.2 can keep a stale translation of it, and the lab hangs on a breakpoint that is no longer there.
This way it is patched once, with the other CPUs off.
"""

import fcntl
import os
import signal
from pathlib import Path

KVM_CREATE_VM = 0xAE01
KVM_CREATE_VCPU = 0xAE41
KVM_CREATE_IRQCHIP = 0xAE60


def set_other_cpus(state: str) -> None:
    for switch in Path("/sys/devices/system/cpu").glob("cpu[1-9]/online"):
        switch.write_text(state)


set_other_cpus("0")
try:
    machine = fcntl.ioctl(os.open("/dev/kvm", os.O_RDWR), KVM_CREATE_VM, 0)
    # KVM patches itself in the same way for the first APIC that is switched off, as each new one is.
    fcntl.ioctl(machine, KVM_CREATE_IRQCHIP, 0)
    fcntl.ioctl(machine, KVM_CREATE_VCPU, 0)
finally:
    set_other_cpus("1")
if os.fork() == 0:
    signal.pause()
