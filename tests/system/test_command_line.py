"""Exit statuses, the error form and the JSON that every command shares."""

import fcntl

import pytest

from support.outcome import BUILD, TOP

HOST = TOP / "configs/host.json"
COMMANDS = [["list"], ["show", "81:00"], ["attach", "test", "81:00"], ["detach", "test"], ["bind", "81:00"],
            ["unbind", "81:00"], ["render", "-", "81:00"], ["verify", "test"], ["recover"], ["dump-host"],
            ["doctor"]]


@pytest.mark.parametrize("arguments, fix", [
    ([], "gpuvm --help"),
    (["lst"], "'list'"),
    (["list", "--fre"], "'--free'"),
    (["attach", "vm"], "gpuvm attach --help"),
    (["attach", "", "81:00"], "value"),
    (["attach", "vm", "81:00", "--force", "gpu-busy"], "boot-display"),
    (["attach", "vm", "81:00", "--bind", "onstart"], "'on-start'"),
    (["bind", "81:00", "--wait", "long"], "90s"),
    (["guard", "start"], "prepare"),
    (["list", "--timeout", "soon"], "90s"),
    (["verify"], "--local"),
    (["verify", "vm", "--local"], "--local"),
    (["verify", "--ssh", "host", "-p", "70000"], "65535"),
    (["verify", "--ssh=-oProxyCommand=id"], "--help"),
])
def test_a_bad_command_line_gets_a_fix(sandbox, arguments, fix):
    assert fix in sandbox.gpuvm(*arguments).fails(2, "usage")["fix"]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_remote_uri_is_refused(sandbox, command):
    sandbox.gpuvm(*command, "-c", "qemu+tcp://127.0.0.1:1/system").fails(3, "remote-unsupported")


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_every_command_has_help(sandbox, command):
    assert f"Usage: gpuvm {command[0]}" in sandbox.text(command[0], "--help").ok().out


def test_global_options_go_before_or_after_the_command(sandbox):
    assert sandbox.text("--json", "--host-file", HOST, "list").ok().json == \
        sandbox.text("list", "--host-file", HOST, "--json").ok().json


def test_short_options_may_share_a_word_with_each_other_and_with_a_value(sandbox):
    assert sandbox.gpuvm("-qc", "test:///default", "doctor", "test", "-vctest:///default").json["domain"] == "test"


def test_the_option_with_takes_one_value_each_time(sandbox):
    plan = sandbox.gpuvm("bind", "--with", "c2:00.0", "c1:00.0", "--host-file", HOST).ok()
    assert [gpu["address"] for gpu in plan.json["gpus"]] == ["0000:c1:00.0"]


def test_an_error_prints_its_message_cause_and_fix(sandbox):
    outcome = sandbox.text("bind", "82:00.0", "--host-file", HOST)
    assert (outcome.status, outcome.out) == (4, "")
    assert outcome.err == ("error: 0000:82:00.0 (Tesla T4) is in use on the host [gpu-busy]\n"
                           "  held by: python3 (pid 4121, trainer.service)\n"
                           "  fix: stop these processes, or wait until they end; "
                           "--wait DURATION lets gpuvm wait for them\n")


def test_a_lasting_refusal_sets_the_exit_status_before_a_busy_gpu(sandbox):
    outcome = sandbox.gpuvm("bind", "82:00.0", "c1:00.0", "--host-file", HOST)
    outcome.fails(3, "group-shared")
    assert outcome.codes == ["group-shared", "gpu-busy"]


def test_unknown_domain_gets_the_nearest_name(sandbox):
    assert "'test'" in sandbox.gpuvm("detach", "tset").fails(2, "unknown-domain")["fix"]


def test_without_libvirt_only_a_plain_list_works(sandbox):
    unreachable_uri = f"qemu+unix:///system?socket={sandbox.folder}/absent"
    sandbox.add_device("0000:81:00.0")
    sandbox.gpuvm("detach", "vm", "-c", unreachable_uri).fails(7, "libvirt-unreachable")
    sandbox.gpuvm("list", "--free", "-c", unreachable_uri).fails(7, "libvirt-unreachable")
    listing = sandbox.gpuvm("list", "-c", unreachable_uri).ok()
    assert listing.codes == ["owner-unknown"]
    assert listing.json["gpus"][0]["owner_known"] is False
    assert sandbox.text("-q", "list", "-c", unreachable_uri).ok().err == ""


def test_commands_with_different_state_folders_share_one_lock(sandbox):
    with (sandbox.folder / "run/lock/gpuvm.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        sandbox.gpuvm("recover", "--state-dir", sandbox.folder / "other", "--timeout", "200ms").fails(4, "lock-busy")
        sandbox.gpuvm("recover", "--dry-run").ok()
    sandbox.gpuvm("recover").ok()


def test_timeout_bounds_a_call_that_never_returns(sandbox):
    sandbox.run("mkfifo", sandbox.folder / "pipe").ok()
    sandbox.gpuvm("render", sandbox.folder / "pipe", "81:00", "--timeout", "100ms").fails(7, "timeout")


def test_output_to_a_full_disk_is_a_failure(sandbox):
    outcome = sandbox.run("sh", "-c", '"$0" dump-host >/dev/full', BUILD / "gpuvm")
    assert outcome.status == 3 and "No space left" in outcome.err


@pytest.mark.parametrize("env, coloured", [({"TERM": "xterm"}, True), ({"TERM": "xterm", "NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(sandbox, env, coloured):
    outcome = sandbox.run("script", "-qec", f"{BUILD}/gpuvm lst", "/dev/null", env=env, input="")
    assert outcome.status == 2
    assert ("\x1b[" in outcome.out) == coloured


def test_the_configuration_applies_unless_an_option_overrides_it(sandbox):
    (sandbox.folder / "state.json").write_text("{")
    config = sandbox.folder / "config.json"
    config.write_text(f'{{"state_dir": "{sandbox.folder}"}}')
    sandbox.gpuvm("recover", "--config", config).fails(3, "state-damaged")
    assert (sandbox.folder / "state.json").read_text() == "{"
    sandbox.gpuvm("recover", "--config", config, "--state-dir", sandbox.folder / "other").ok()
    sandbox.gpuvm("recover", "--config", sandbox.folder / "absent").fails(2, "unreadable-file")
