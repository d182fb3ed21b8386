"""PgBouncer on loopback, in transaction mode."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.processes import find_free_port, is_listening, require_program, start_process, wait_until


@contextmanager
def run_pgbouncer(postgres_url, pool_size):
    """Yield a URL that proxies to `postgres_url`. Debian installs pgbouncer in /usr/sbin."""
    program = shutil.which("pgbouncer", path="/usr/sbin") or require_program("pgbouncer")
    server, port = urlsplit(postgres_url), find_free_port()
    user = {"user": "postgres"} if os.geteuid() == 0 else {}  # PgBouncer does not run as root
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, **user)
        config_path = Path(directory, "pgbouncer.ini")
        config_path.write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={server.port} user={server.username}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\nserver_round_robin = 1\n"
        )
        config_path.chmod(0o644)
        with start_process([program, config_path], stderr=subprocess.DEVNULL, **user):
            wait_until(lambda: is_listening(port))
            yield f"postgresql://{server.username}@127.0.0.1:{port}/postgres"
