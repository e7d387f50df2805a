import getpass
import os
import shlex
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest


@pytest.fixture
def board(tmp_path_factory, monkeypatch):
    """Starts a real sshd on loopback, as `ssh://board`. Gives the folder that is its TMPDIR."""
    folder = tmp_path_factory.mktemp("ssh")
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", folder / name], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "tmp").mkdir()
    (folder / "known").write_text(f"* {(folder / 'host.pub').read_text()}")
    (folder / "client").write_text(f"""
        HostName 127.0.0.1
        Port {port}
        User {getpass.getuser()}
        IdentityFile {folder}/user
        UserKnownHostsFile {folder}/known
        BatchMode yes
    """)
    (folder / "server").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host
        AuthorizedKeysFile {folder}/user.pub
        PidFile {folder}/pid
        StrictModes no
        UsePAM yes
        AuthenticationMethods publickey
        SetEnv TMPDIR={folder}/tmp
    """)
    ssh = shlex.join([shutil.which("ssh"), "-F", str(folder / "client")])
    (folder / "ssh").write_text(f'#!/bin/sh\necho $$ > {folder}/client.pid\nexec {ssh} "$@"\n')
    (folder / "ssh").chmod(0o700)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", folder / "server"]) as server:
        while not (folder / "pid").exists():
            assert server.poll() is None
            time.sleep(0.01)
        yield folder / "tmp"
        server.terminate()
