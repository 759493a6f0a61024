"""Helpers that run jobs in the lab as "ci", an account that is in the libvirt group and is not root."""

import json
import shlex

from support.waiting import SLOW_GUEST_OPTIONS


def as_operator(command):
    """Returns a command line that runs `command` as "ci", in that account's home folder."""
    return f"cd /home/ci; runuser -u ci -- {command}"


def job_command_line(template, options, script):
    """Returns the command line of a job that runs `script`, and writes its result to r.json."""
    command = f"sh -c {shlex.quote(script)}"
    return f"gpuvm run {template} --pool lab {SLOW_GUEST_OPTIONS} --result r.json {options} -- {command}"


def read_result(lab):
    """Returns the result that the last job wrote to r.json."""
    return json.loads(lab.sh("cat /home/ci/r.json"))
