from __future__ import annotations

from ..module_utils.command import ADDRESSES, DOMAIN, FLAG, TEXT, Command

DOCUMENTATION = """
module: detach
short_description: Take GPUs out of a libvirt domain
description:
  - Runs C(gpuvm detach), which takes the cards out of the domain's definition and gives them back to the host.
  - Supports check mode, which makes every check and changes nothing, and diff mode, which shows the domain's XML.
author: The gpuvm project
extends_documentation_fragment:
  - gpuvm.gpuvm.options
options:
  domain:
    description: The domain's name, UUID or ID.
    type: str
    required: true
  gpus:
    description: Cards by PCI address or ID, in quotes. With none, or an empty list, all that gpuvm attached.
    type: list
    elements: raw
  with:
    description: Other PCI devices to detach with the GPUs.
    type: list
    elements: raw
  live:
    description: Also unplug the cards from the running guest.
    type: bool
    default: false
  wait:
    description: With I(live), how long the guest may take to let go of a card, such as C(90s).
    type: str
"""

EXAMPLES = """
- name: Take back all cards
  gpuvm.gpuvm.detach:
    domain: vm

- name: Unplug one from the running guest
  gpuvm.gpuvm.detach:
    domain: vm
    gpus: ["82:00.0"]
    live: true
"""

RETURN = """
gpus:
  description: The cards that leave, each with its C(address), C(model) and C(driver).
  returned: success
  type: list
  elements: dict
steps:
  description: What was done, or would be in check mode, each with C(action), C(device) and C(description).
  returned: success
  type: list
  elements: dict
pending_restart:
  description: Whether the running guest sees the change only once it is shut down and started again.
  returned: success
  type: bool
pending_reboot:
  description: Whether the change waits for a reboot of the host.
  returned: success
  type: bool
findings:
  description: Errors and warnings, each with C(code), C(severity), C(message) and C(fix).
  returned: when gpuvm has any
  type: list
  elements: dict
error:
  description: The first error's C(code), C(message) and C(fix).
  returned: failure
  type: dict
"""

PARAMETERS = {
    "domain": DOMAIN,
    "gpus": ADDRESSES,
    "with": ADDRESSES,
    "live": FLAG,
    "wait": TEXT,
}


def main() -> None:
    command = Command("detach", PARAMETERS, positional=("domain", "gpus"), check_mode=True)
    command.finish(**command.change())


if __name__ == "__main__":
    main()
