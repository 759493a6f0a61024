"""Pastes the command at the end of a message's fix into a shell, as a user would."""

from support.outcome import BUILD


def printed_command(fix):
    assert "run: " in fix, fix
    return fix.rpartition("run: ")[2]


def paste(sandbox, fix, **options):
    """Runs the fix's command with this build's gpuvm, in a shell whose default connection has no domains."""
    sandbox.write("empty-node.xml", "<node/>")
    env = {"PATH": f"{BUILD}:{sandbox.env['PATH']}", "LIBVIRT_DEFAULT_URI": f"test://{sandbox.folder}/empty-node.xml"}
    return sandbox.run("sh", "-c", printed_command(fix), env=env, **options)
