"""What `run` accepts as a template."""

import subprocess

import pytest

from support.jobs import template_xml
from support.libvirt import mock_uri


def use_template(fleet, devices):
    mock_uri(fleet.box.folder, template_xml(devices=devices))


def folder(path):
    return f"<filesystem><source dir='{path}'/><target dir='shared'/></filesystem>"


def read_only_disk(path):
    return f"<disk><driver type='qcow2'/><source file='{path}'/><target dev='vda'/><readonly/></disk>"


def make_image(*arguments):
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", *arguments, "1M"], check=True)


@pytest.mark.parametrize("device, kind, other", [(folder("/srv"), "filesystem", "shmem"),
                                                 ("<shmem name='ring'/>", "shmem", "filesystem")])
def test_what_jobs_would_share_needs_its_own_option(fleet, device, kind, other):
    use_template(fleet, device)
    error = fleet.run("--no-verify", "--allow-shared", other).fails(125, "template-unfit")
    assert f"<{kind}>" in error["message"] and f"--allow-shared {kind}" in error["fix"]
    fleet.run("--no-verify", "--allow-shared", other, "--allow-shared", kind).ok()
    fleet.run("--no-verify", "--allow-shared", "everything").fails(125, "usage")


@pytest.mark.parametrize("version", ["0.10", "1.1"])
def test_a_shared_folder_may_not_hold_a_backing_file(fleet, version):
    (fleet.work / "bases").mkdir()
    make_image(fleet.work / "bases/first")
    make_image("-b", "bases/first", "-F", "qcow2", "-o", f"compat={version}", fleet.work / "second")
    make_image("-b", fleet.work / "second", "-F", "qcow2", fleet.work / "top")
    use_template(fleet, read_only_disk(fleet.work / "top") + folder(fleet.work / "bases"))
    error = fleet.run("--no-verify", "--allow-shared", "filesystem").fails(125, "template-unfit")
    assert str(fleet.work / "bases/first") in error["message"]


@pytest.mark.parametrize("options, cause", [("data_file={}/data", "keeps its data in another file"),
                                            ("backing_file=nbd:localhost:1,backing_fmt=raw", "not a local image"),
                                            ("backing_file=top,backing_fmt=qcow2", "not a local image")])
def test_an_image_with_files_that_gpuvm_cannot_follow_is_refused(fleet, options, cause):
    make_image("-u", "-o", options.format(fleet.work), fleet.work / "made")
    use_template(fleet, read_only_disk((fleet.work / "made").rename(fleet.work / "top")))
    error = fleet.run("--no-verify").fails(125, "template-unfit")
    assert cause in error["message"] and "qemu-img convert" in error["fix"]
