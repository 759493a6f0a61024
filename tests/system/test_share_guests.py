"""`launch --share` and `prepare`, with guests that really boot and share the stand-in through the real service."""

import shutil
from pathlib import Path

import pytest

from support.image_server import raw_disk
from support.launching import ONE_CHECK, in_guest, launch, pull, things
from support.sandbox import finish
from support.share_guests import ALL_PASSED, SMALL_SHARE, compile_holder, serving


@pytest.fixture
def host(launch_host):
    return launch_host


@pytest.fixture
def service(host):
    with serving(host) as running:
        yield running


def hold_memory(host, service, name):
    """Starts a program in the guest that keeps 8 MiB of the card, and returns the guest's UUID."""
    uuid = host.virsh("domuuid", name).strip()
    host.sandbox.gpuvm("cp", compile_holder(host.sandbox.folder), f"{name}:hold_memory").ok()
    printed = in_guest(host, name, "./hold_memory stay >held 2>&1 & "
                       "until grep -qs received held || ! kill -0 $!; do sleep 0.1; done; cat held")
    assert printed == ALL_PASSED
    service.wait_until(lambda: service.status(uuid)["used_bytes"] >= 8 << 20)
    return uuid


def test_two_guests_share_one_card_at_once(host, service, tiny_image):
    first = launch(host, "one", tiny_image, *SMALL_SHARE, *ONE_CHECK).ok().json
    second = launch(host, "two", tiny_image, *SMALL_SHARE, "--gpu", "01:00.0", "--no-verify").ok().json
    assert first["verify"]["passed"] and first["share"] == second["share"]
    assert (first["share"]["gpus"], first["share"]["memory_bytes"]) == (["0000:01:00.0"], 24 << 20)
    launch(host, "three", tiny_image, *SMALL_SHARE).fails(4, "gpu-full")
    assert in_guest(host, "one", "stat -c '%a %G' /dev/gpuvm-share; grep -c apt-get /fake/calls; :") == \
        "660 gpuvm-share\n0\n"

    # Only one process at a time can use an embedded libvirt, so the second guest is verified by its address.
    one, two = hold_memory(host, service, "one"), hold_memory(host, service, "two")
    key = Path(shutil.copy(host.state / f"key-{two}", host.sandbox.folder))
    key.chmod(0o600)
    login = ["-i", key, "-l", "gpuvm", "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"]
    verifying = [host.sandbox.start("verify", "one"), host.sandbox.start("verify", "--ssh", second["address"], *login)]
    for process in verifying:
        verdict = finish(process, timeout=900).ok()
        assert verdict.json["passed"] and "vector-add" in [name for name, *_ in verdict.checks("pass")]

    # A killed guest cannot mark its processes as dead.
    host.sandbox.gpuvm("stop", "one", "--force").ok()
    service.wait_until(lambda: service.status(one)["used_bytes"] == 0 and not service.workers(one))
    assert service.status(two)["used_bytes"] >= 8 << 20
    in_guest(host, "two", "kill -KILL $(pidof hold_memory)")
    service.wait_until(lambda: service.status(two)["used_bytes"] == 0 and not service.workers(two))

    assert not host.sandbox.gpuvm("prepare", "two").ok().json["changed"]
    # The file now has the kernel's settings from the first boot.
    again = launch(host, "one", tiny_image, *SMALL_SHARE, *ONE_CHECK).ok().json
    assert again["verify"]["passed"] and (again["share"], again["memory_bytes"]) == (first["share"], 256 << 20)
    for name in ("one", "two"):
        host.sandbox.gpuvm("delete", name).ok()
    service.wait_until(lambda: service.status() == {})


def test_a_refused_or_failed_launch_leaves_nothing(host, service):
    image = host.sandbox.folder / "blank.raw"
    image.write_bytes(raw_disk())
    before = pull(host, image)
    for options in (["--no-gpu"], ["--count", "9"], ["--share", "much"]):
        launch(host, "dev", image, *SMALL_SHARE, *options).fails(2, "usage")
    launch(host, "dev", image, "--mps").fails(2, "usage")
    launch(host, "dev", image, *SMALL_SHARE, "--count", "2").fails(3, "too-few-gpus")
    launch(host, "dev", image, "--share", "1G").fails(3, "share-too-large")
    planned = launch(host, "dev", image, *SMALL_SHARE, "--compute", "30", "--dry-run").ok().json
    assert (planned["share"]["gpus"], planned["share"]["compute_percent"]) == (["0000:01:00.0"], 30)
    assert things(host) == before

    assert launch(host, "dev", image, *SMALL_SHARE, "--boot-timeout", "1s").status == 7
    assert things(host) == before
    service.wait_until(lambda: service.status() == {})


@pytest.mark.slow
def test_prepare_gives_a_running_guest_its_share_from_the_next_start(host, service, tiny_image):
    launch(host, "dev", tiny_image, "--no-gpu").ok()
    host.sandbox.gpuvm("share", "dev", "--memory", "24M", "--pinned", "64M").ok()
    host.sandbox.gpuvm("prepare", "dev", "--driver", "580").fails(2, "usage")
    prepared = host.sandbox.gpuvm("prepare", "dev").ok()
    assert prepared.codes == ["reboot-needed"] and prepared.json["pending_reboot"] and prepared.json["recipe"]["share"]
    for command in ("stop", "start", "verify"):
        host.sandbox.gpuvm(command, "dev", timeout=900).ok()
