"""The text that `gpuvm prepare` sends to a guest, and the guest's answer."""

from support.outcome import TOP

KEPLER = {"flavour": "closed", "oldest_branch": 0, "newest_branch": 470}
PASCAL = {"flavour": "closed", "oldest_branch": 384, "newest_branch": 580}
HOPPER = {"flavour": "any", "oldest_branch": 525, "newest_branch": ""}
BLACKWELL = {"flavour": "open", "oldest_branch": 570, "newest_branch": ""}


def script(cards, call="prepare", **settings):
    variables = {**cards, "fabric": "no", "toolkit": "no", "repository": "auto", "subnet_manager": "no", **settings}
    files = [*sorted((TOP / "src/prepare/scripts").glob("prepare-*.sh")), TOP / "src/prepare/scripts/prepare.sh"]
    return "".join([*(f"{name}={value}\n" for name, value in variables.items()),
                    *(file.read_text() for file in files), f"{call} </dev/null\n"])


class Answer:
    def __init__(self, completed):
        self.status = completed.returncode
        self.out = completed.stdout
        self.err = completed.stderr
        self.lines = [line[len("gpuvm:"):].partition(" ")[::2] for line in self.out.split("\n")
                      if line.startswith("gpuvm:")]

    def __repr__(self):
        return f"exit {self.status}\n{self.out[-6000:]}\n{self.err[-2000:]}"

    def all(self, kind):
        return [text for name, text in self.lines if name == kind]

    def findings(self, kind):
        found = [dict(zip(("code", "message", "cause", "fix"), text.split("\t"), strict=True))
                 for text in self.all(kind)]
        assert all(all(finding.values()) for finding in found), self
        return found

    def ok(self):
        assert self.status == 0 and self.out.endswith("\ngpuvm:done\n") and not self.all("error"), self
        return self

    def fails(self, code):
        """Returns the error."""
        assert self.status == 1 and self.lines[-1][0] == "error", self
        [error] = self.findings("error")
        assert error["code"] == code, self
        return error

    @property
    def driver(self):
        [version] = self.all("driver")
        return version

    @property
    def warnings(self):
        return [finding["code"] for finding in self.findings("warning")]
