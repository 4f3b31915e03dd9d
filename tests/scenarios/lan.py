"""Runs a command on a machine that seems to be on a LAN, and reports its use of that LAN.

Start it in a network namespace of its own. The LAN is a cable whose other end is in the same
namespace and has no address, so whatever is sent is counted and goes nowhere.
"""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

OWN, GATEWAY = "192.0.2.2", "192.0.2.1"
SETUP = [
    "link set lo up",
    "link add lan type veth peer name void",
    *(f"link set {end} addrgenmode none" for end in ("lan", "void")),  # no IPv6 chatter
    f"address add {OWN}/24 dev lan",
    *(f"link set {end} up" for end in ("lan", "void")),
    f"neighbour add {GATEWAY} lladdr 02:00:00:00:00:01 dev lan",
    f"route add default via {GATEWAY}",
]


def sent():
    return psutil.net_io_counters(pernic=True)["lan"].packets_sent


def listening():
    return {c.laddr.ip for c in psutil.net_connections("tcp") if c.status == psutil.CONN_LISTEN}


def main(report, *command):
    for line in SETUP:
        subprocess.run(["ip", *line.split()], check=True)
    before, addresses = sent(), set()
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            addresses |= listening()
            time.sleep(0.5)
    packets = sent() - before
    # Show that both instruments work.
    with socket.socket(type=socket.SOCK_DGRAM) as probe, socket.create_server((OWN, 0)):
        probe.sendto(b"", (GATEWAY, 9))
        works = sent() == before + packets + 1 and OWN in listening()
    found = {"packets": packets, "listening": sorted(addresses), "instruments_work": works}
    Path(report).write_text(json.dumps(found))
    return process.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
