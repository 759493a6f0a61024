"""Runs a command as root in another root folder, from which it cannot reach this machine's kernel or devices."""

import subprocess

# The root folder's sys/ replaces /sys, and its file boot_id replaces the kernel's boot ID. The PID namespace ends any
# process that the command leaves behind.
# Only the kernel's parts of /proc are read-only: cuInit fails with 304 if libcuda 550 cannot name its threads there.
ENTER = """
set -e
root=$1
shift
mount --bind "$root" "$root"
[ -n "$WRITABLE_SYS" ] || mount --bind -o ro "$root/sys" "$root/sys"
mount -t proc proc "$root/proc"
for name in sys sysrq-trigger bus irq fs driver acpi scsi mtrr; do
    [ ! -e "/proc/$name" ] || mount --bind -o ro "$root/proc/$name" "$root/proc/$name"
done
mount --bind "$root/boot_id" "$root/proc/sys/kernel/random/boot_id"
mount -t tmpfs -o mode=755 dev "$root/dev"
for name in null zero random urandom; do
    touch "$root/dev/$name"
    mount --bind "/dev/$name" "$root/dev/$name"
done
ln -s /proc/self/fd "$root/dev/fd"
ln -s fd/0 "$root/dev/stdin"
ln -s fd/1 "$root/dev/stdout"
ln -s fd/2 "$root/dev/stderr"
for folder in $BORROWED; do
    mount --bind -o ro "$folder" "$root/host$folder"
done
exec setpriv --inh-caps=-all --bounding-set=-all,+chown,+dac_override,+fowner,+fsetid,+setuid,+setgid,+sys_chroot \\
    chroot "$root" /usr/bin/env -i HOME=/root PATH=/usr/local/bin:/usr/bin:/bin "$@"
"""


def command_in(root, *command, borrowed="", offline=False, own_sys_is_writable=False):
    """Returns the command line that runs `command` in `root`.

    `borrowed` names folders of this machine, which appear read-only under /host.
    """
    namespaces = ["--mount", "--pid", "--ipc", "--uts", *(["--net"] if offline else [])]
    return ["env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", f"BORROWED={borrowed}",
            f"WRITABLE_SYS={'yes' * own_sys_is_writable}",
            "unshare", *namespaces, "--kill-child", "sh", "-c", ENTER, "sh", str(root), *map(str, command)]


def run_in(root, *command, input=None, timeout=120, **settings):
    """Runs `command` in `root`, and returns the completed process with its output."""
    return subprocess.run(command_in(root, *command, **settings), input=input, capture_output=True, text=True,
                          errors="replace", timeout=timeout)
