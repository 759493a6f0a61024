"""What --copy-in and --copy-out transfer: with GNU's tools in the guest, with BusyBox, and through another host."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from support.desk import Desk
from support.outcome import BUILD, TOP


class Site:
    """Runs jobs that copy files. Each job starts in an empty guest folder unless `keeps_guest` is set."""

    def __init__(self, fleet, box, kind):
        self.fleet, self.box, self.kind = fleet, box, kind
        self.work, self.guest = fleet.work, fleet.guest

    def run(self, *options, script="true", keeps_guest=False):
        if not keeps_guest:
            shutil.rmtree(self.guest, ignore_errors=True)
        return self.box.gpuvm(*self.fleet.arguments(["-q", "--no-verify", *options], script), cwd=self.work)

    def sh(self, script):
        """Runs a shell script in the folder where gpuvm is typed."""
        subprocess.run(["sh", "-ec", script], cwd=self.work, check=True)

    def wrap_tar(self, script):
        """Makes the guest run `script` before each call of tar. In the script, $TAR is the real tar."""
        real = "busybox tar" if self.kind == "busybox" else shutil.which("tar")
        self.fleet.box.write("wrapped/tar", f'#!/bin/sh\nTAR="{real}"\n{script}\nexec $TAR "$@"\n')
        (self.fleet.box.folder / "wrapped/tar").chmod(0o755)


@pytest.fixture(params=["gnu", "busybox", "forwarded"])
def site(fleet, request):
    """Runs each test three times: with GNU's tools in the guest, with BusyBox, and forwarded from another machine."""
    folder = fleet.box.folder
    path = "$PATH"
    if request.param == "busybox":
        path = folder / "busybox"
        path.mkdir()
        subprocess.run(["busybox", "--install", "-s", path], check=True)
        # BusyBox's own sh and env would call its own tar, and not a wrapped one.
        for name in ("sh", "env"):
            (path / name).unlink()
            (path / name).symlink_to(shutil.which(name))
    fleet.box.write("login", f"PATH={folder}/wrapped:{path}\n" + (folder / "login").read_text())
    desk = Desk(fleet) if request.param == "forwarded" else None
    yield Site(fleet, desk.box if desk else fleet.box, request.param)
    if desk:
        desk.sshd.stop()


def message(outcome, code):
    """Returns the message of the only finding with this code."""
    (found,) = [finding["message"] for finding in outcome.json["findings"] if finding["code"] == code]
    return found


def describe(top):
    """Returns the mode, contents, link target and link count of every file below `top`, which a copy must keep."""
    return {path.relative_to(top): (path.lstat().st_mode, os.readlink(path) if path.is_symlink() else
                                    path.is_file() and (path.read_bytes(), path.stat().st_nlink))
            for path in top.rglob("*")}


def test_a_tree_goes_in_and_comes_back_as_it_was(site):
    names = ["a\\tb", "new\nline", "-dash", "größe *", "bar|", "it's", os.fsdecode(b"\xff"), "long" * 60, "..."]
    for folder in ("in", "in/" + "/".join(names)):
        (site.work / folder).mkdir(parents=True)
    for name in names:
        (site.work / "in" / f"{name}.").write_bytes(os.urandom(100))
        (site.work / "in" / f"{name}>").symlink_to(f"{name}.")
    site.sh("""cd in; mkdir empty; touch nothing; head -c 3M /dev/urandom >large; chmod 755 large; ln large again
               ln nothing nothing-again; touch -d '2024-01-01 00:00:00.9 UTC' large""")
    site.run("--copy-in", "in", "--copy-in", "in/large", "--copy-out", "out", "--copy-out", "out/a\\tb.",
             script="mv in out").ok()
    assert describe(site.work / "out") == describe(site.work / "in")
    assert (site.work / "out/large").stat().st_mtime_ns == 1704067200 * 10**9 + (site.kind != "busybox") * 900000000
    assert os.listdir(site.guest) == ["out"]


def test_a_link_that_is_named_is_followed_inside_another_copy_too(site):
    site.sh("mkdir ../data; echo far >../data/file; ln -s ../data link")
    assert site.run("--copy-in", "link", "--copy-in", ".", script="cat link/file; test ! -L link").ok().err == "far\n"


@pytest.mark.parametrize("site", ["gnu"], indirect=True)
def test_an_account_that_is_not_root(site):
    site.fleet.box.write("login", 'cd; exec setpriv --reuid=65534 sh -c "$SSH_ORIGINAL_COMMAND"')
    site.sh(f"mkdir -p in/deep {site.guest}; chown 65534 {site.guest}; touch in/deep/a; chmod -R a-w in")
    outcome = site.run("--copy-in", "in", "--copy-in", "in/deep/a", "--copy-out", "out", keeps_guest=True,
                       script="mkdir -p out/shut; seq 3 | tee out/open >out/secret; chmod 0 out/secret out/shut")
    error = outcome.fails(125, "copy-failed")["message"]
    assert "out/secret (" in error and "shut" in error and (site.work / "out/open").exists()
    assert describe(site.guest / "in") == describe(site.work / "in") and (site.guest / "in").stat().st_mode == 0o40555


def test_holes_stay_holes(site):
    site.sh("""mkdir in; cd in; truncate -s 40M empty ends middle; echo first | dd of=ends conv=notrunc status=none
               echo last >>ends; echo middle | dd of=middle bs=4K seek=1001 conv=notrunc status=none
               chmod 444 middle; touch -d 2024-01-01 middle; ln middle again""")
    site.run("--copy-in", "in", "--copy-out", "out", script="mv in out").ok()
    assert describe(site.work / "out") == describe(site.work / "in")
    for path in [*site.guest.glob("out/*"), *site.work.glob("out/*")]:
        assert path.stat().st_blocks < 200
    assert (site.work / "out/middle").stat().st_mtime == (site.work / "in/middle").stat().st_mtime


def test_hard_links_stay_links_across_batches(site):
    site.run("--copy-out", "out", script="mkdir out; cd out; seq 9 >0; for n in $(seq 600); do ln 0 $n; done").ok()
    assert (site.work / "out/0").stat().st_nlink == 601


def test_files_of_proc_have_their_contents(site):
    site.run("--copy-in", "/proc/version", "--copy-out", "/proc/meminfo", "--copy-out", "/proc/sys/kernel/random").ok()
    assert "Linux" in (site.guest / "version").read_text()
    assert "MemTotal" in (site.work / "meminfo").read_text()
    assert len((site.work / "random/boot_id").read_text()) == 37


def test_dots_after_a_link_lead_where_the_kernel_says(site):
    site.sh("mkdir -p real/sub; echo right >real/f; echo wrong >f; ln -s real/sub link")
    site.run("--copy-in", "link/../f", "--copy-out", "link/../g",
             script="mkdir -p real/sub; ln -s real/sub link; cp f real/g; echo wrong >g").ok()
    assert (site.work / "g").read_text() == "right\n"


def test_two_paths_cannot_take_one_place(site):
    site.sh("mkdir ../a ../b; touch ../a/cfg ../b/cfg cfg")
    for options in (["--copy-in", "../a/cfg", "--copy-in", "../b/cfg"], ["--copy-in", ".", "--copy-in", "../b/cfg"],
                    ["--copy-out", "../a/cfg", "--copy-out-optional", "../b/cfg"]):
        assert "../b/cfg" in site.run(*options).fails(125, "usage")["message"]
    outcome = site.run("--copy-out", ".", "--copy-out", "../b/cfg", script="echo first >cfg")
    assert "cfg (another path" in outcome.fails(125, "copy-failed")["message"]
    assert (site.work / "cfg").read_text() == "first\n"


def test_pipes_are_named(site):
    site.sh("mkdir in; mkfifo in/pipe")
    assert "in/pipe" in site.run("--copy-in", "in/pipe").fails(125, "unreadable-file")["message"]
    assert "in/pipe" in message(site.run("--copy-in", "in").ok(), "not-copied")
    assert "pipe (it is" in site.run("--copy-out", "pipe", script="mkfifo pipe").fails(125, "copy-failed")["message"]
    assert "out/pipe" in message(site.run("--copy-out", "out", script="mkdir out; mkfifo out/pipe").ok(), "not-copied")


def test_a_clash_names_its_path_and_stops_nothing_else(site):
    site.sh("mkdir -p out/x; touch out/x/old out/y")
    outcome = site.run("--copy-out", "out", script="mkdir -p out/y; cd out; touch x y/z $(seq 20)")
    error = outcome.fails(125, "copy-failed")["message"]
    assert "out/x (" in error and "out/y (" in error
    assert len(os.listdir(site.work / "out")) == 22 and (site.work / "out/x/old").exists()

    outcome = site.run("--copy-in", "out", keeps_guest=True)
    assert "./out/x is not a folder" in outcome.fails(125, "copy-failed")["message"]
    assert os.listdir(site.guest) == ["out"]


@pytest.mark.parametrize("change", ["/usr/bin/truncate -s -1000000", "echo more >>"])
def test_a_result_that_keeps_changing_is_not_taken(site, change):
    site.sh("mkdir out; echo old >out/moving")
    # The file changes while tar waits for its reader.
    site.wrap_tar(f"""case "$*" in -c*moving*)
        $TAR "$@" | {{ dd bs=512 count=1 2>/dev/null; {change} moving; cat; }}; exit; esac""")
    outcome = site.run("--copy-out", "out", script="mkdir out; cd out; yes | head -c 9000000 >moving; seq 3 >still")
    assert "out/moving (it kept changing" in outcome.fails(125, "copy-failed")["message"]
    assert (site.work / "out/moving").read_text() == "old\n" and (site.work / "out/still").read_text() == "1\n2\n3\n"


def test_a_result_that_changes_once_is_fetched_again(site):
    site.wrap_tar('[ "$1" != -c ] || grep -q second log || echo second >>log')
    site.run("--copy-out", "log", script="echo first >log").ok()
    assert (site.work / "log").read_text() == "first\nsecond\n"


def test_a_file_that_tar_cannot_read_is_not_taken(site):
    site.wrap_tar('case "$*" in -c*bad*) $TAR "$@"; echo "tar: Read error" >&2; exit 2; esac')
    outcome = site.run("--copy-out", "out", script="mkdir out; seq 9 >out/bad; seq 9 >out/good")
    assert "out/bad (tar ended with 2: tar: Read error)" in outcome.fails(125, "copy-failed")["message"]
    assert os.listdir(site.work / "out") == ["good"]


@pytest.mark.parametrize("change", ["truncate -s 1000000", "echo more >>"])
@pytest.mark.parametrize("site", ["gnu", "busybox"], indirect=True)
def test_an_input_that_changes_is_an_error(site, change):
    site.sh("yes | head -c 30M >moving")
    site.wrap_tar(f"""[ "$1" != -x ] || {{
        {{ dd bs=512 count=1 2>/dev/null; {change} {site.work}/moving; cat; }} | $TAR "$@"; exit; }}""")
    assert "moving in; it changed" in site.run("--copy-in", "moving").fails(125, "copy-failed")["message"]
    assert not (site.guest / "moving").exists()


def test_a_file_that_only_went_in_is_no_result(site):
    site.sh("mkdir results; echo last run >results/old; echo same >results/same")
    before = (site.work / "results/old").stat()
    options = ["--copy-in", ".", "--copy-out", "results", "--result", "results/outcome.json"]
    outcome = site.run(*options, script="touch results/gone; rm results/gone")
    assert "came in with --copy-in" in outcome.fails(125, "result-missing")["message"]

    # The rewritten file keeps its size, its time and its inode.
    outcome = site.run(*options, script="cd results; touch -r same new; echo SAME >same; touch -r new same").ok()
    assert message(outcome, "older-files").endswith("; results/old")
    assert (site.work / "results/same").read_text() == "SAME\n" and (site.work / "results/new").exists()
    assert (site.work / "results/old").stat().st_ctime_ns == before.st_ctime_ns


@pytest.mark.parametrize("script", ["chown -R 1234 .; chmod -R a+rX,g+w results", "rm other"])
def test_an_input_with_a_new_owner_mode_or_link_count_is_no_result(site, script):
    site.sh("mkdir -p results/empty; echo last run >results/old; ln results/old other; ln -s old results/link")
    outcome = site.run("--copy-in", ".", "--copy-out", "results", script=script)
    assert "came in with --copy-in" in outcome.fails(125, "result-missing")["message"]
    assert "results/old" in message(outcome, "older-files")


def test_results_come_under_a_low_limit_of_open_files(fleet):
    job = fleet.arguments(["--no-verify", "--copy-out", "out"], "mkdir out; cd out; touch $(seq 300)")
    fleet.box.run("prlimit", "--nofile=64", BUILD / "gpuvm", *job, cwd=fleet.work).ok()
    assert len(os.listdir(fleet.work / "out")) == 300


def test_a_file_of_the_template_is_a_result(site):
    site.sh("touch input")
    site.guest.mkdir()
    (site.guest / "built-in").write_text("template")
    site.run("--copy-in", ".", "--copy-out", "built-in", keeps_guest=True).ok()
    assert (site.work / "built-in").read_text() == "template"


def test_a_missing_result_fails_only_a_job_that_passed(site):
    site.sh("mkdir out; cd out; touch $(seq 30)")
    outcome = site.run("--copy-out", "out", "--copy-out", "made", script="touch made")
    outcome.fails(125, "result-missing")
    assert outcome.json["job_status"] == 0 and (site.work / "made").exists()
    assert message(outcome, "older-files").endswith(", and 20 more") and len(os.listdir(site.work / "out")) == 30

    outcome = site.run("--copy-out", "absent", script="exit 3")
    assert (outcome.status, outcome.json["error"], outcome.codes.count("result-missing")) == (3, None, 1)
    outcome = site.run("--copy-out-optional", "absent", "--copy-out-optional", "extra", "--copy-out", "empty",
                       script="touch extra; mkdir empty").ok()
    assert "result-missing" not in outcome.codes and (site.work / "extra").exists() and (site.work / "empty").is_dir()


@pytest.mark.parametrize("status, code, expected",
                         [(125, "result-missing", 1), (125, "start-failed", 125), (3, None, 3)])
def test_the_gitlab_sample_retries_no_missing_result(tmp_path, status, code, expected):
    job = yaml.safe_load((TOP / "configs/ci/gitlab-ci.yml").read_text())["gpu-test"]
    (tmp_path / "gpuvm-result.json").write_text(json.dumps({"error": code and {"code": code}}, indent=2))
    script = "\n".join([f"gpuvm() {{ return {status}; }}", *job["script"]])
    assert subprocess.run(["bash", "-ec", script], cwd=tmp_path).returncode == expected
    assert job["retry"]["exit_codes"] == 125
