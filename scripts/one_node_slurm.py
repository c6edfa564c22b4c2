"""Runs a one-node Slurm on loopback until standard input closes. It needs slurm-wlm and munge.

All its files go into the folder given, which must have a short path. When it is ready it prints
the value for SLURM_CONF.
"""

import contextlib
import getpass
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

START_SECONDS = 60
CPUS = 4  # claimed, whatever the machine has, so that two jobs can run at once


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def write_settings(folder: Path) -> Path:
    host, user = socket.gethostname().partition(".")[0], getpass.getuser()
    controller_port, node_port = free_ports(2)
    settings = {
        "ClusterName": "machmeter",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "SlurmctldPort": controller_port,
        "SlurmdPort": node_port,
        "SlurmUser": user,
        "SlurmdUser": user,
        "AuthInfo": f"socket={folder / 'munge.socket'}",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": folder / "spool",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd.pid",
        "ProctrackType": "proctrack/linuxproc",  # control groups need more than a container has
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "batch_sched_delay=0",
        "KillWait": 2,
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs={CPUS} RealMemory=65536",
        "PartitionName": "only Nodes=ALL Default=YES",
    }
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would ask systemd
    path = folder / "slurm.conf"
    path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return path


def main(folder: Path) -> None:
    for each in (folder / "state", folder / "spool"):
        each.mkdir(parents=True, exist_ok=True)
    (key := folder / "munge.key").touch(0o600)
    key.write_bytes(os.urandom(128))
    os.environ["SLURM_CONF"] = str(write_settings(folder))
    os.environ["PATH"] += ":/usr/sbin"
    files = [f"--{name}-file={folder / f'munge.{name}'}" for name in ("key", "pid", "seed")]
    munged = ["munged", "--foreground", "--force", f"--socket={folder / 'munge.socket'}", *files]

    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "daemons.log").open("w"))
        for command in (munged, ["slurmctld", "-D"], ["slurmd", "-D"]):
            daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            stack.enter_context(daemon)
            stack.callback(daemon.terminate)
            time.sleep(0.5)
        stack.callback(subprocess.run, ["scancel", "--me"])
        deadline = time.monotonic() + START_SECONDS
        while subprocess.run(["sinfo", "-ho%t"], capture_output=True).stdout.strip() != b"idle":
            if time.monotonic() > deadline:
                sys.exit(f"Slurm did not start:\n{Path(log.name).read_text()}")
            time.sleep(0.5)
        print(os.environ["SLURM_CONF"], flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
