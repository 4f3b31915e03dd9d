"""cluster/slurm.sbatch on a real Slurm: two nodes, one node, requeues, and a sweep that fails.

The nodes are namespaces of this machine, on a bridge with no route out. Each has its own processes,
name and /tmp, and they share one folder. Run it with `make slurm-test`.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from command import jobs, markers, sweep
from ray_up import PRIVATE, ROOT, boot, make_lan, run, shell
from spaces import MODEL, space

CONTROLLER = "192.0.2.1"
NODES = {"one": "192.0.2.10", "two": "192.0.2.11"}
CHECKOUT = "/run/checkout"  # the nodes hide /tmp, where the real one may lie
MEGABYTES = 3000  # a job asks for this, one CPU and at most one GPU: half of a node


def configure(lab):
    """Without cgroups, which are not ours to change. The GPUs are devices of any kind."""
    nodes = ",".join(NODES)
    (lab / "slurm.conf").write_text(f"""
        ClusterName=lab
        SlurmctldHost=controller
        SlurmUser=root
        AuthInfo=cred_expire=10  # a requeued job waits this long
        StateSaveLocation={lab}/state
        SlurmdSpoolDir={lab}/spool-%n
        SlurmdPidFile={lab}/%n.pid
        SlurmdLogFile={lab}/%n.log
        SlurmctldLogFile={lab}/controller.log
        MailProg=/bin/true
        ProctrackType=proctrack/linuxproc
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU_Memory
        SchedulerParameters=sched_interval=2
        SlurmdParameters=config_overrides
        GresTypes=gpu
        NodeName={nodes} CPUs=2 RealMemory={2 * MEGABYTES} Gres=gpu:2
        PartitionName=all Nodes={nodes} Default=YES
        """)
    (lab / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
    (lab / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    names = "".join(f"{address} {name}\n" for name, address in NODES.items())
    (lab / "hosts").write_text(f"127.0.0.1 localhost\n{CONTROLLER} controller\n{names}")


def start_slurm(lab):
    configure(lab)
    make_lan(CONTROLLER)
    shell(f"""
        hostname controller
        mount --bind {lab}/hosts /etc/hosts
        mount -t tmpfs none /run
        mkdir /run/munge {CHECKOUT} {lab}/home
        mount --bind {shlex.quote(str(ROOT))} {CHECKOUT}
        mungekey --create --keyfile={lab}/key
        munged --force --key-file={lab}/key --log-file={lab}/munge.log --seed-file={lab}/seed""")
    os.environ |= {
        "HOME": f"{lab}/home",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": CHECKOUT,
        "SLURM_CONF": f"{lab}/slurm.conf",
    }
    os.chdir(CHECKOUT)
    run("slurmctld")
    for name, address in NODES.items():
        (lab / f"tmp-{name}").mkdir()
        boot(name, address, f"mount --bind {lab}/tmp-{name} /tmp\nslurmd & exec sleep infinity")
    until(lambda: ask("sinfo", "--noheader", "--format=%D %t") == f"{len(NODES)} idle")


def ask(*command):
    return run(*command, stdout=subprocess.PIPE, text=True).stdout.strip()


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)


def processes(word):
    """This process table holds only what the test has started."""
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if word in " ".join(each.info["cmdline"] or ())]


class Job:
    def __init__(self, lab, name, options, *arguments):
        self.lab, self.out, self.log = lab, lab / name, lab / f"{name}.out"
        share = ["--cpus-per-task=1", f"--mem={MEGABYTES}", f"--output={self.log}", *options]
        self.abandoned = set()
        self.log.touch()
        self.id = ask(
            "sbatch", "--parsable", *share, "cluster/slurm.sbatch", "--out", self.out, *arguments
        )

    def __getitem__(self, field):
        return re.search(rf"\b{field}=(\S+)", ask("scontrol", "show", "job", self.id))[1]

    def has_ended(self):
        return self["JobState"] in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL")

    def until(self, condition):
        def holds():
            assert not self.has_ended(), f"the job ended too soon: {self['JobState']}"
            return condition()

        until(holds)

    def hosts(self):
        return {json.loads(file.read_text()).get("host") for file in markers(self.out)}

    def folders(self):
        return set(self.lab.glob(f"tmp-*/ray-{self.id}-*"))

    def requeue(self):
        """As pre-emption does: with no warning, and perhaps with no time to clean up."""
        assert len(self.folders()) == len(NODES)
        run("scontrol", "requeue", self.id)
        self.until(lambda: self["JobState"] == "PENDING")
        self.abandoned = self.folders()

    def run_out_of_time(self):
        """Slurm looks at the clock twice a minute. The sweep is held, lest it finish meanwhile."""
        [driver] = processes("python sweep.py")
        driver.suspend()
        run("scontrol", "update", f"JobId={self.id}", "TimeLimit=3")
        self.until(lambda: "time limit is near" in self.log.read_text())
        run("scontrol", "update", f"JobId={self.id}", "TimeLimit=60")
        driver.resume()
        self.until(lambda: self["Restarts"] == "1")
        assert "Finished jobs are kept" in self.log.read_text()

    def ends(self, state, code):
        until(self.has_ended)
        assert (self["JobState"], self["ExitCode"]) == (state, f"{code}:0")
        assert not processes(f"/tmp/ray-{self.id}-"), "Ray is still running"
        assert not self.folders() - self.abandoned, "Ray's folders are left"

    def carries_on(self, table):
        finished = markers(self.out)
        self.ends("COMPLETED", 0)
        ran, reused, failed = jobs(self.log.read_text())
        assert ran and reused >= len(finished) > 0 and not failed
        assert finished.items() <= markers(self.out).items(), "a finished job ran again"
        assert (self.out / "small/results.csv").read_text() == table, "the tables differ"
        print(f"{self.out.name}: {self['Restarts']} requeues, then {ran} jobs run, {reused} reused")


def check_rays_share():
    raylets = processes("raylet/raylet ")
    assert len(raylets) == len(NODES)
    for raylet in raylets:
        words = re.search(r"--static_resource_list=(\S+)", " ".join(raylet.cmdline()))[1].split(",")
        has = dict(zip(words[::2], map(float, words[1::2]), strict=True))
        assert (has["CPU"], has["GPU"], has["memory"]) == (1, 1, MEGABYTES * 2**20 * 9 // 10), has
    assert not processes("dashboard/dashboard.py"), "it would ask the metadata addresses"


def main(lab):
    start_slurm(lab)
    training = MODEL["finetune"] | {"epochs": 10}
    models = [
        {"name": f"m{n}", "scratch": MODEL["scratch"] | {"feed_forward": n}, "finetune": training}
        for n in range(8, 14)
    ]
    kinds = ("finetune", "score", "encode", "pooled_probe", "decoder_probe")
    on_cpus = {kind: {"gpus": 0} for kind in kinds}  # the check would refuse our false GPUs
    file = space(lab, models=models, resources=on_cpus)
    sweep("--space", file, "--out", lab / "unbroken", "--inline")
    table = (lab / "unbroken/small/results.csv").read_text()

    job = Job(lab, "two-nodes", ["--nodes=2", "--gpus-per-node=1"], "--space", file)
    # Beside it, on the other half of both nodes.
    asks_too_much = ["--space", file, "--set", "resources.finetune.gpus=1"]
    failing = Job(lab, "failing", ["--nodes=2"], *asks_too_much)
    job.until(lambda: len(processes("raylet/raylet ")) == 2 * len(NODES))
    failing.ends("FAILED", 2)
    assert "no machine here can ever give" in failing.log.read_text()
    job.until(lambda: job.hosts() >= NODES.keys())
    job.run_out_of_time()
    so_far = len(markers(job.out))
    job.until(lambda: len(markers(job.out)) > so_far + 2)
    check_rays_share()
    job.requeue()
    job.carries_on(table)

    job = Job(lab, "one-node", [], "--space", file, "--workers", 1)
    job.until(lambda: len(markers(job.out)) > 2)
    job.run_out_of_time()
    job.carries_on(table)

    print("Both got the table of an unbroken run, and a failed sweep gave a failed job.")


if __name__ == "__main__":
    if os.getppid() == 1 and len(sys.argv) > 1:  # inside the namespaces
        try:
            main(lab := Path(sys.argv[1]))
        except BaseException:
            shell(f"tail -n 8 {lab}/*.log; tail -n 60 {lab}/*.out || :")
            raise
    else:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:  # the nodes hide /tmp
            script = shlex.join([sys.executable, __file__, folder])
            sys.exit(subprocess.call([*PRIVATE, "--net", "sh", "-c", f"{script}; exit $?"]))
