"""Jobs in the lab, by an account that is in the libvirt group and is not root."""

import json
import shlex

from support.waiting import SLOW_GUEST


def as_operator(command):
    return f"cd /home/ci; runuser -u ci -- {command}"


def run_line(template, options, script):
    command = f"sh -c {shlex.quote(script)}"
    return f"gpuvm run {template} --pool lab {SLOW_GUEST} --result r.json {options} -- {command}"


def result_of(lab):
    return json.loads(lab.sh("cat /home/ci/r.json"))
