"""`ray up` over SSH to two hosts, the demo on both, and the loss of the worker in mid-sweep.

The hosts are namespaces of this machine, on a bridge with no route out. Each has its own processes,
name, home and /tmp, and they share one folder. Run it with `make cluster-test`.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from pathlib import Path
from urllib.request import urlopen

from ruamel.yaml import YAML

ROOT = Path(__file__).resolve().parents[2]
HOSTS = {"head": "192.0.2.10", "worker": "192.0.2.11"}
PRIVATE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts"]
SMALL_NODE = " --num-cpus=1 --object-store-memory=100000000"


def run(*command, **options):
    return subprocess.run([*map(str, command)], check=True, **options)


def shell(script):
    run("sh", "-ec", script)


def make_home(home, lab):
    """With no package index in reach, pip finds the pinned libraries in this environment."""
    venv = home / ".venvs/dialog-sweeper"
    run(sys.executable, "-m", "venv", venv)
    [packages] = venv.glob("lib/*/site-packages")
    run(venv / "bin/pip", "uninstall", "--quiet", "--yes", "setuptools")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    ray = Path(sys.executable).with_name("ray")
    (venv / "bin/ray").write_text(f'#!/bin/sh\nexec "$(dirname "$0")/python" {ray} "$@"\n')
    (venv / "bin/ray").chmod(0o755)
    (home / ".bashrc").write_text("export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0\n")
    (home / "passwd").write_text(
        f"root:x:0:0::{home}:/bin/bash\nsshd:x:99:99::/run/sshd:/bin/false\n"
    )
    (home / "sshd_config").write_text(
        f"HostKey {lab}/key\nAuthorizedKeysFile {lab}/key.pub\nStrictModes no\nUseDNS no\n"
    )


def make_lan(address):
    """A bridge with no route out, on which this namespace has the address."""
    shell(f"""
        ip link set lo up
        ip link add lan type bridge
        ip address add {address}/24 dev lan
        ip link set lan up""")


def boot(name, address, script):
    """Start a host on that bridge, with its own processes, name and shared memory."""
    shell(f"""
        ip netns add {name}
        ip link add {name} type veth peer name eth0 netns {name}
        ip link set {name} master lan up
        ip -n {name} address add {address}/24 dev eth0
        ip -n {name} link set eth0 up
        ip -n {name} link set lo up""")
    script = f"hostname {name}\nmount -t tmpfs none /dev/shm\n{script}"
    return subprocess.Popen(["ip", "netns", "exec", name, *PRIVATE, "sh", "-ec", script])


def start_host(name, lab):
    make_home(home := lab / name, lab)
    script = f"""
        mount -t tmpfs none /tmp
        mount --bind {home}/passwd /etc/passwd
        /usr/sbin/sshd -D -f {home}/sshd_config & wait"""
    return boot(name, HOSTS[name], script)


def lab_file(lab):
    """cluster-lab.yaml with the values that a user changes, and one core for each host."""
    config = YAML(typ="safe").load(ROOT / "cluster-lab.yaml")
    config["provider"] |= {"head_ip": HOSTS["head"], "worker_ips": [HOSTS["worker"]]}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": f"{lab}/key"}
    config["setup_commands"] = [config["setup_commands"][0].replace("/shared", f"{lab}/shared")]
    for commands in ("head_start_ray_commands", "worker_start_ray_commands"):
        config[commands][-1] += SMALL_NODE
    (lab / "lab.yaml").write_text(json.dumps(config))
    return lab / "lab.yaml"


def jobs_by_host(lab):
    results = (json.loads(f.read_text()) for f in lab.glob("shared/store/*/*/result.json"))
    return Counter(result["host"] for result in results if "host" in result)


def await_line(pattern, *command):
    """A command that runs until it is stopped, and the first match in what it shows."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "errors": "replace"}
    process = subprocess.Popen([*map(str, command)], **pipes, start_new_session=True)
    return process, next(found for line in process.stdout if (found := re.search(pattern, line)))


def follow_the_manual(ray, file, lab):
    """The commands of docs/cluster.md for a cluster that is up."""
    (lab / "mine").mkdir()
    (lab / "mine/mine.yaml").write_text("{extends: demo, methods: linear, exclude: [], seeds: 2}")
    run(ray, "rsync-up", file, f"{lab}/mine/", "~/mine/")
    run(ray, "exec", file, "--tmux", "python sweep.py --space mine/mine.yaml")
    watching, _ = await_line("reused, 0 failed", ray, "attach", file, "--tmux")
    os.killpg(watching.pid, signal.SIGTERM)
    run(ray, "exec", file, "python sweep.py status")

    ui = [ray, "exec", file, "-p", 5000, "python sweep.py ui"]
    serving, link = await_line(r"mine: (http://[\d.:]+)", *ui)
    with urlopen(link[1], timeout=60) as page:
        assert b"MLflow" in page.read()
    os.killpg(serving.pid, signal.SIGTERM)

    run(ray, "rsync-down", file, "~/runs/demo/", lab / "fetched")
    run(ray, "exec", file, "python sweep.py clean")
    assert not list(lab.glob("shared/store/encode/*"))


def main(lab):
    names = "".join(f"{address} {name}\n" for name, address in HOSTS.items())
    (lab / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
    shell(f"""
        hostname localhost
        mount --bind {lab}/hosts /etc/hosts
        mount -t tmpfs none /tmp
        mount -t tmpfs none /run
        mkdir /run/sshd {lab}/laptop
        ssh-keygen -q -t ed25519 -N '' -f {lab}/key""")
    make_lan("192.0.2.1")
    os.environ |= {"HOME": f"{lab}/laptop", "RAY_USAGE_STATS_ENABLED": "0", "TERM": "xterm"}
    os.chdir(ROOT)
    hosts = {name: start_host(name, lab) for name in HOSTS}
    ray, file = Path(sys.executable).with_name("ray"), lab_file(lab)
    run(ray, "up", "--yes", file)

    sweep = subprocess.Popen([ray, "exec", file, "python sweep.py --space demo"])
    while min(jobs_by_host(lab)[name] for name in HOSTS) < 25:
        assert sweep.poll() is None, "the sweep ended before both hosts had done their share"
        time.sleep(1)
    hosts["worker"].kill()
    print(f"\nKilled the worker at {dict(before := jobs_by_host(lab))}\n", flush=True)
    assert sweep.wait() == 0
    assert jobs_by_host(lab)["head"] > before["head"] + 50
    follow_the_manual(ray, file, lab)
    run(ray, "down", "--yes", file)

    alone = [sys.executable, "sweep.py", "--space", "demo", "--out", lab / "alone"]
    run(*alone, stdout=subprocess.DEVNULL)
    table = (lab / "fetched/results.csv").read_text()
    assert table == (lab / "alone/demo/results.csv").read_text(), "the tables differ"
    print(f"\nThe cluster ran {dict(jobs_by_host(lab))} jobs, and got the table of one machine.")


if __name__ == "__main__":
    if os.getppid() == 1 and len(sys.argv) > 1:  # inside the namespaces
        main(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:  # the hosts hide /tmp
            script = shlex.join([sys.executable, __file__, folder])
            sys.exit(subprocess.call([*PRIVATE, "--net", "sh", "-c", f"{script}; exit $?"]))
