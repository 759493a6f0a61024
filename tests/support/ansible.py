"""Runs Ansible with gpuvm's collection installed, and keeps all of Ansible's files in one folder."""

import json
import subprocess

from support.outcome import TOP

PLAYBOOK = "gpuvm.gpuvm.verified_guest"

# This callback plugin writes a line of JSON for each task that ran. ansible-core has no JSON callback of its own.
RECORDER = """
import json, os
from ansible.plugins.callback import CallbackBase

class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"

    def v2_runner_on_ok(self, result, **more):
        with open(os.environ["TASK_RECORD"], "a") as record:
            print(json.dumps([result._task.name, result._result]), file=record)

    v2_runner_on_failed = v2_runner_on_ok
"""


class Play:
    """One finished run of a playbook. Indexing it with a task's name gives that task's result."""

    def __init__(self, outcome, record):
        self.outcome = outcome
        self.results = dict(map(json.loads, record.splitlines()))

    def __repr__(self):
        return repr(self.outcome)

    def __getitem__(self, task):
        return self.results[task]

    def ok(self):
        """Asserts that the playbook succeeded, and returns this run."""
        self.outcome.ok()
        return self

    def fails(self, task):
        """Asserts that the playbook stopped with a failure at the named task, and returns that task's result."""
        assert self.outcome.status == 2 and list(self.results)[-1:] == [task], self
        return self[task]

    @property
    def changed(self):
        """The names of the tasks that reported a change."""
        return [task for task, result in self.results.items() if result.get("changed")]


def environment(folder):
    """Returns the environment variables that keep Ansible's files in `folder`."""
    return {"ANSIBLE_HOME": str(folder), "ANSIBLE_CONFIG": str(folder / "ansible.cfg"), "LC_ALL": "C.UTF-8",
            "TASK_RECORD": str(folder / "record"), "PYTHONDONTWRITEBYTECODE": "1"}


def install_collection(folder):
    """Installs gpuvm's collection below `folder`, and returns the path for `collections_path`."""
    (folder / "ansible.cfg").touch()
    subprocess.run(["/usr/bin/ansible-galaxy", "collection", "install", "--offline", TOP / "ansible"],
                   env={**environment(folder), "HOME": str(folder), "TMPDIR": str(folder)},
                   stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=120)
    return folder / "collections"


class Ansible:
    """Runs playbooks against an inventory with one host.

    `run` is a function that takes a command's words and `env`, and returns an Outcome. `host` holds the inventory
    variables of that host.
    """

    def __init__(self, folder, collections, run, host):
        self.folder = folder
        self.runner = run
        (folder / "callbacks").mkdir(parents=True)
        (folder / "callbacks/recorder.py").write_text(RECORDER)
        (folder / "ansible.cfg").write_text(
            f"[defaults]\ninventory = {folder}/inventory.json\ncollections_path = {collections}\n"
            f"callback_plugins = {folder}/callbacks\ninterpreter_python = /usr/bin/python3\n"
            "[connection]\npipelining = true\n")
        self.host = host

    def run(self, program, *arguments):
        return self.runner(f"/usr/bin/{program}", *arguments, env=environment(self.folder))

    def play(self, playbook, *options, **variables):
        """Runs a playbook.

        The variables go into the inventory, where a playbook's own variables would override them.
        """
        (self.folder / "inventory.json").write_text(json.dumps({"all": {"hosts": {"lab": {**self.host, **variables}}}}))
        (self.folder / "record").write_text("")
        outcome = self.run("ansible-playbook", playbook, *options)
        return Play(outcome, (self.folder / "record").read_text())

    def tasks(self, *tasks):
        """Runs a playbook that consists of the given tasks."""
        (self.folder / "tasks.json").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
        return self.play(self.folder / "tasks.json")


def task(name, module, parameters, **keywords):
    """Returns a task that calls a module of gpuvm's collection."""
    return {"name": name, f"gpuvm.gpuvm.{module}": parameters, **keywords}
