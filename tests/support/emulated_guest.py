"""Boots the guest that scripts/pack-guest has packed, with a share, and runs commands in it."""

import os
import shlex
import subprocess
from pathlib import Path

from support.outcome import BUILD, TOP

PACKED = Path(os.environ.get("GPUVM_EMULATED_GUEST", BUILD / "emulated-guest")).resolve()
KERNEL_OPTIONS = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"


def write_job(job, stages, seconds):
    """Writes the scripts that the guest runs. They leave each command's results in the folder `job`."""
    libraries = ":".join(filter(None, [str(BUILD / "guest"), os.environ.get("LD_LIBRARY_PATH")]))
    lines = [f"export LD_LIBRARY_PATH={shlex.quote(libraries)}", f"cd {shlex.quote(str(job))}"]
    for stage in stages:
        for name, command in stage.items():
            (job / f"{name}.sh").write_text(f"cd {shlex.quote(str(Path(command[0]).parent))}\n"
                                            f"timeout -k 2 {seconds} {shlex.join(map(str, command))}\n")
        lines.append(f"echo {' '.join(stage)} |"
                     " xargs -r -n 1 -P 4 sh -c 'sh $0.sh >$0.out 2>$0.err; echo $? >$0.status'")
    (job / "run.sh").write_text("\n".join(lines))


def write_boot_script(job, preload):
    """The guest cannot write the host's /etc. So for ld.so.preload it gets its own, with the files that it needs."""
    lines = ["set -e", shlex.join(["sh", f"/host{TOP}/src/prepare/scripts/share-device.sh"])]
    if preload:
        needed = [f"/host{path}" for name in ("alternatives", "group", "ld.so.cache", "passwd")
                  if (path := Path("/etc", name)).exists()]
        lines += ["mkdir /dev/shm/etc", shlex.join(["cp", "-a", *needed, "/dev/shm/etc"]),
                  f"echo {shlex.quote(str(preload))} >/dev/shm/etc/ld.so.preload",
                  "mount -o bind /dev/shm/etc /host/etc"]
    (job / "boot.sh").write_text("\n".join(lines))


def run_in_guest(folder, memory_file, *stages, seconds=40, memory_gib=2, preload=None):
    """Runs one stage after the other. Each has commands by their names, of which four run at a time.

    Returns a CompletedProcess for each name. The guest sees this machine's files, and gets its device from the
    product's own boot script. Each command runs in the folder of its program. Every program loads the library
    `preload`, if there is one.
    """
    commands = {name: command for stage in stages for name, command in stage.items()}
    job, qemu = folder / "job", folder / "qemu"
    job.mkdir()
    qemu.mkdir()
    subprocess.run(["tar", "-xf", PACKED / "qemu.tar.xz", "-C", qemu], check=True)
    write_job(job, stages, seconds)
    write_boot_script(job, preload)
    console = subprocess.run(
        [qemu / "qemu-system-x86_64", "-L", qemu / "firmware", "-M", "q35,nvdimm=on", "-accel", "tcg,thread=multi",
         "-cpu", "max", "-smp", str(min(8, os.cpu_count())), "-m", f"{memory_gib}G,maxmem={memory_gib + 6}G,slots=2",
         "-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio",
         "-kernel", PACKED / "vmlinuz", "-initrd", PACKED / "initrd", "-append", f"{KERNEL_OPTIONS} job={job}",
         "-object", f"memory-backend-file,id=share,share=on,mem-path={memory_file},size={memory_file.stat().st_size}",
         "-device", "nvdimm,memdev=share",
         "-virtfs", "local,path=/,mount_tag=root,readonly=on,security_model=none,multidevs=remap",
         "-virtfs", f"local,path={job},mount_tag=job,security_model=none"],
        env={**os.environ, "LD_LIBRARY_PATH": str(qemu / "lib"), "QEMU_MODULE_DIR": str(qemu / "lib")},
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace",
        timeout=120 + seconds * len(commands)).stdout
    assert "The guest's job ended with status 0." in console, console[-3000:]
    return {name: subprocess.CompletedProcess(command, int((job / f"{name}.status").read_text()),
                                              *((job / f"{name}.{stream}").read_text(errors="replace")
                                                for stream in ("out", "err")))
            for name, command in commands.items()}
