"""What `run` accepts as a template."""

import subprocess

import pytest

from support.jobs import template_xml
from support.libvirt import mock_uri


def use_template(job_host, devices):
    mock_uri(job_host.sandbox.folder, template_xml(devices=devices))


def folder(path):
    return f"<filesystem><source dir='{path}'/><target dir='shared'/></filesystem>"


def read_only_disk(path):
    return f"<disk><driver type='qcow2'/><source file='{path}'/><target dev='vda'/><readonly/></disk>"


def make_image(*arguments):
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", *arguments, "1M"], check=True)


@pytest.mark.parametrize("device, kind, other", [(folder("/srv"), "filesystem", "shmem"),
                                                 ("<shmem name='ring'/>", "shmem", "filesystem")])
def test_what_jobs_would_share_needs_its_own_option(job_host, device, kind, other):
    use_template(job_host, device)
    error = job_host.run("--no-verify", "--allow-shared", other).fails(125, "template-unfit")
    assert f"<{kind}>" in error["message"] and f"--allow-shared {kind}" in error["fix"]
    job_host.run("--no-verify", "--allow-shared", other, "--allow-shared", kind).ok()
    job_host.run("--no-verify", "--allow-shared", "everything").fails(125, "usage")


@pytest.mark.parametrize("version", ["0.10", "1.1"])
def test_a_shared_folder_may_not_hold_a_backing_file(job_host, version):
    (job_host.work / "bases").mkdir()
    make_image(job_host.work / "bases/first")
    make_image("-b", "bases/first", "-F", "qcow2", "-o", f"compat={version}", job_host.work / "second")
    make_image("-b", job_host.work / "second", "-F", "qcow2", job_host.work / "top")
    use_template(job_host, read_only_disk(job_host.work / "top") + folder(job_host.work / "bases"))
    error = job_host.run("--no-verify", "--allow-shared", "filesystem").fails(125, "template-unfit")
    assert str(job_host.work / "bases/first") in error["message"]


@pytest.mark.parametrize("options, cause", [("data_file={}/data", "keeps its data in another file"),
                                            ("backing_file=nbd:localhost:1,backing_fmt=raw", "not a local image"),
                                            ("backing_file=top,backing_fmt=qcow2", "not a local image")])
def test_an_image_with_files_that_gpuvm_cannot_follow_is_refused(job_host, options, cause):
    make_image("-u", "-o", options.format(job_host.work), job_host.work / "made")
    use_template(job_host, read_only_disk((job_host.work / "made").rename(job_host.work / "top")))
    error = job_host.run("--no-verify").fails(125, "template-unfit")
    assert cause in error["message"] and "qemu-img convert" in error["fix"]
