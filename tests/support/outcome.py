"""The result of a command, with the assertions that hold for every gpuvm command."""

import os
from functools import cached_property
from pathlib import Path

from support.schemas import validated

TOP = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPUVM_BUILD", TOP / "build"))


class Outcome:
    """The exit status, standard output and standard error of a command that has ended."""

    def __init__(self, completed):
        self.status = completed.returncode
        self.out = completed.stdout
        self.err = completed.stderr

    def __repr__(self):
        return f"exit {self.status}\n{self.out}\n{self.err}"

    @cached_property
    def json(self):
        """The standard output, parsed as JSON and validated against its schema."""
        return validated(self.out)

    def ok(self):
        """Asserts that the command succeeded, and returns this outcome."""
        assert self.status == 0, self
        return self

    def fails(self, status, code):
        """Asserts that the command failed with this exit status and error code, and returns the error object."""
        assert self.status == status, self
        error = self.json["error"]
        assert error["code"] == code, self
        assert error["message"] and error["fix"]
        return error

    @property
    def codes(self):
        """The code of each finding, in order."""
        return [finding["code"] for finding in self.json["findings"]]

    @property
    def actions(self):
        """The action of each step, in order."""
        return [step["action"] for step in self.json["steps"]]

    def checks(self, status):
        """Returns (name, gpu, peer, code) for each check that has this status."""
        return [(c["name"], c["gpu"], c["peer"], c["code"]) for c in self.json["checks"] if c["status"] == status]

    def check(self, name, gpu=None):
        """Returns the first check with this name, on `gpu` if that is given."""
        return next(c for c in self.json["checks"] if c["name"] == name and gpu in (None, c["gpu"]))

    @property
    def causes(self):
        """A tuple (name, gpu, code) for each failed check that no other failure explains."""
        return [(c["name"], c["gpu"], c["code"]) for c in self.json["checks"] if c["code"] and not c["explained_by"]]

    @property
    def findings_text(self):
        """The messages and fixes of all findings, as one text."""
        return "\n".join(f"{finding['message']}\n{finding['fix']}" for finding in self.json["findings"])

    @property
    def not_tested(self):
        """A dictionary from each thing that was asked for and not tested to the reason."""
        return {what: entry["reason"] for entry in self.json["not_tested"] for what in entry["what"]
                if entry["reason"] != "not asked for"}

    @property
    def warnings(self):
        """A tuple (name, gpu, code) for each warning of each check."""
        return [(c["name"], c["gpu"], code) for c in self.json["checks"] for code in c["warnings"]]
