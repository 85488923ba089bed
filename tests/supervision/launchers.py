"""Two ranks on loopback, under each launcher."""

import sys
from pathlib import Path

from run.launching import reported
from supervision.injecting import JOBS, LOOPBACK, free_ports

STOP = ("--hang-after", "4", "--on-hang", "stop")
CONTAINER = (
    *("unshare", "--uts", "--pid", "--fork", "--mount-proc"),
    *("sh", "-c", 'hostname "box$RANK"; "$@"; exit', "sh"),
)
_FRESH_STORE = "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"  # or Gloo reads the addresses of the first attempt
PYTHON, JOB = sys.executable, JOBS / "torch_job.py"


def torchrun(port, *options):
    program = Path(PYTHON).with_name("torchrun")
    return [program, "--master-addr", "127.0.0.1", "--master-port", port, *options, JOB]


def commands(port):
    two = ("--nproc-per-node", "2")
    return {
        "accelerate": [
            *(Path(PYTHON).with_name("accelerate"), "launch", "--multi_gpu", "--num_processes", "2"),
            *("--main_process_ip", "127.0.0.1", "--main_process_port", port, JOBS / "accelerate_job.py"),
        ],
        "spawn": [PYTHON, JOBS / "spawning.py", "spawn"],
        "fork": [PYTHON, JOBS / "spawning.py", "fork"],
        "paddle-spawn": [PYTHON, JOBS / "spawning.py", "paddle"],
        "lightning": [PYTHON, JOBS / "lightning_job.py"],
        "restarts": ["env", _FRESH_STORE, *torchrun(port, *two, "--max-restarts", "1")],
        "redirects": torchrun(port, *two, "--redirects", "3", "--log-dir", "logs"),
        "containers": ["bash", JOBS / "by_hand.sh", "2", "0 1", *CONTAINER, PYTHON, JOB],
        "stages": ["bash", JOBS / "stages.sh", PYTHON, JOB],
    }


def faulty(fault, port, culprit=1):
    return LOOPBACK | {"FAULT": fault, "CULPRIT": str(culprit), "MASTER_PORT": port}


def launch(launcher, fault, folder, marked, *options, culprit=1):
    """The finished process, and its JSON report."""
    [port] = free_ports(1)
    environment = faulty(fault, port, culprit) | marked.environment
    return reported(folder, *STOP, *options, "--", *commands(port)[launcher], env=environment, cwd=folder)
