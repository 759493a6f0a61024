from __future__ import annotations

from ..module_utils.command import FLAG, LOGIN, PATH, TEXT, TEXTS, Command

DOCUMENTATION = """
module: verify
short_description: Prove that CUDA works in a guest
description:
  - Runs C(gpuvm verify), and fails with its findings unless the verdict is a pass. It never reports a change.
  - Check mode skips it, since the checks put load on the GPUs.
author: The gpuvm project
extends_documentation_fragment:
  - gpuvm.gpuvm.options
  - gpuvm.gpuvm.options.login
options:
  domain:
    description: The running domain's name, UUID or ID. Give one of I(domain), I(ssh) and I(local).
    type: str
  ssh:
    description: A machine to test in place of a domain, as C([user@]host[:port]).
    type: str
  local:
    description: Test the host itself.
    type: bool
    default: false
  level:
    description: C(quick), C(standard), which is the default, or C(stress).
    type: str
  check:
    description: Run only these checks, or with I(level) these as well.
    type: list
    elements: str
  skip:
    description: Leave these checks out.
    type: list
    elements: str
  loopback:
    description: Also run the checks between GPUs as several ranks on one.
    type: bool
    default: false
  duration:
    description: How long C(burn) runs, such as C(10m).
    type: str
  check_timeout:
    description: How long one check may take.
    type: str
  require:
    description: Requirements that the guest must meet, such as C(gpus=2), C(memory=80G) or C(check=p2p).
    type: list
    elements: str
  baseline:
    description: An earlier output of C(gpuvm verify --json), as a file on the host. A slower card fails.
    type: path
  tolerance:
    description: How many percent slower than the baseline is fine.
    type: str
  force:
    description: Go ahead despite C(gpu-in-use), or pass despite C(link-degraded).
    type: list
    elements: str
  junit:
    description: Also write the result as JUnit XML, to this file on the host.
    type: path
"""

EXAMPLES = """
- name: Verify the guest's two cards
  gpuvm.gpuvm.verify:
    domain: vm
    user: ubuntu
    require: [gpus=2]
"""

RETURN = """
passed:
  description: The verdict.
  returned: when the guest was reached
  type: bool
devices:
  description: The GPUs that CUDA sees, each with C(name), C(gpu) in the guest and C(host_gpu) on the host.
  returned: when the guest was reached
  type: list
  elements: dict
checks:
  description: The checks, each with C(name), C(gpu), C(status) and C(metrics).
  returned: when the guest was reached
  type: list
  elements: dict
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
    "domain": TEXT,
    "ssh": TEXT,
    "local": FLAG,
    "level": TEXT,
    "check": TEXTS,
    "skip": TEXTS,
    "loopback": FLAG,
    "duration": TEXT,
    "check_timeout": TEXT,
    "require": TEXTS,
    "baseline": PATH,
    "tolerance": TEXT,
    "force": TEXTS,
    "junit": PATH,
    **LOGIN,
}


def main() -> None:
    command = Command("verify", PARAMETERS, positional=("domain",))
    command.finish(**{**command.run(), "changed": False})


if __name__ == "__main__":
    main()
