"""A PgBouncer on loopback, with its default settings but for the mode."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.postgres_cluster import free_port, unprivileged_user

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ.get('PATH')}:/usr/sbin")


@contextmanager
def behind_pgbouncer(url, mode, **settings):
    """Yields the URL with the pooler's address in it."""
    target, port, owner = urlsplit(url), free_port(), unprivileged_user()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text(f'"{target.username}" "{target.password or ""}"\n')
        settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": ""}
        settings |= {"auth_type": "trust", "auth_file": f"{folder}/users", "pool_mode": mode}
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host={target.hostname} port={target.port or 5432}\n[pgbouncer]\n"
            + "".join(f"{name} = {value}\n" for name, value in settings.items())
        )
        command = [PGBOUNCER, "--quiet", f"{folder}/pgbouncer.ini"]
        with subprocess.Popen(command, cwd=folder, user=owner and owner.pw_uid) as pooler:
            try:
                while not _listens(port):
                    assert pooler.poll() is None, "PgBouncer did not start."
                    time.sleep(0.02)
                yield target._replace(netloc=f"{target.username}@127.0.0.1:{port}").geturl()
            finally:
                pooler.kill()


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
