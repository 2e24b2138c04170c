"""Runs commands on two Ray nodes. For each, the second node is new, and killed while it works.

Start it in network, mount and process namespaces of its own, which all end with it.
Arguments: the folder of the inputs, and as JSON each command's arguments, under the name of a
process that shows a node to be at work for it.
"""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from pyroute2 import IPRoute

ADDRESS = "127.0.0.2:6379"
inputs, commands = sys.argv[1:]

with IPRoute() as netlink:
    assert [link.get("ifname") for link in netlink.get_links() if link.get("state") == "up"] == []
    netlink.link("set", ifname="lo", state="up")
subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/mnt"], check=True)
# Without this file the head asks cloud metadata services where it is, even with usage stats off.
Path("/mnt/ray_bootstrap_config.yaml").write_text("max_workers: 1\n")
os.environ.update(
    HOME="/mnt",
    RAY_TMPDIR="/mnt",
    PYTHONUNBUFFERED="1",
    RAY_AUTH_MODE="token",
    RAY_AUTH_TOKEN=secrets.token_hex(32),
    RAY_USAGE_STATS_ENABLED="0",
    RAY_health_check_initial_delay_ms="0",
    RAY_health_check_period_ms="200",
)


def start_node(*flags):
    """It cannot see the folder of the inputs and results."""
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', inputs]
    ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1"]
    command = [*hide, *ray, "--object-store-memory=100000000", *flags]
    node = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd="/")
    next(line for line in node.stdout if "Ray runtime started" in line)
    return psutil.Process(node.pid)


def is_at_work(node, name):
    with suppress(psutil.NoSuchProcess):
        return any(name in process.name() for process in node.children(recursive=True))


start_node("--head", "--node-ip-address=127.0.0.2", "--port=6379", "--include-dashboard=false")
for number, (at_work, arguments) in enumerate(json.loads(commands).items(), start=3):
    second = start_node(f"--address={ADDRESS}", f"--node-ip-address=127.0.0.{number}")
    command = subprocess.Popen([sys.executable, "-m", "testbed", *arguments, "--ray", ADDRESS])
    while not is_at_work(second, at_work):
        assert command.poll() is None, "the second node got no work"
        time.sleep(0.05)
    for process in (second, *second.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert command.wait() == 0
