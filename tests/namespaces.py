"""Linux namespaces for the tests that open ports, mount disks or start Ray nodes of their own."""

import functools
import os
import shutil
import subprocess

UNSHARE = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
# Nothing that a command starts under these can outlive it.
PRIVATE = ["--pid", "--fork", "--kill-child", "--mount-proc", "--uts"]
LOOPBACK_ONLY = ["sh", "-c", 'hostname localhost && ip link set lo up && "$@"; exit $?', "sh"]


@functools.cache
def available():
    tools = shutil.which("unshare") and shutil.which("ip")
    return bool(tools) and not subprocess.run([*UNSHARE, "true"], capture_output=True).returncode
