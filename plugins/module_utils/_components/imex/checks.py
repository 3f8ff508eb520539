"""The check of IMEX. Only this node's own part can fail it: a peer may be down for its upgrade."""

from __future__ import annotations

from ..._base import limits
from ..._base.findings import RUN_BOOTSTRAP, Finding, fail, ok, warn
from ..._base.prose import listing
from ..._host import commands, systemd
from ..machine import Machine
from . import config, starting
from .starting import CHANNEL, SERVICE

_ALONE = "jobs that span nodes cannot use NVLink"
_LOGS = f"See `journalctl -u {SERVICE}` and /var/log/nvidia-imex.log"


def for_compute_domains(machine: Machine) -> Finding:
    if machine.is_active(SERVICE):
        cause = "the node's own IMEX daemon keeps that of a ComputeDomain from starting"
        return fail(f"{SERVICE} is active", cause=cause, fix=RUN_BOOTSTRAP)
    return ok("IMEX is left to ComputeDomains")


def for_service(machine: Machine) -> Finding:
    if not starting.has_channel():
        cause = f"pods get no IMEX channel, so {_ALONE}"
        return fail(f"{CHANNEL} or its link is missing or stale", cause=cause, fix=RUN_BOOTSTRAP, remedy="repair")
    # Asked in this order, a service that comes up between the two questions is not taken for one that is down.
    if machine.is_starting(SERVICE):
        return warn(f"{SERVICE} is still starting", cause="IMEX waits for the network or its peers", fix=f"{_LOGS}.")
    if not machine.is_active(SERVICE):
        cause, fix = f"the IMEX daemon is down, so {_ALONE}", f"{_LOGS}, then run gpunode.stack.bootstrap."
        return fail(f"{SERVICE} is not active", cause=cause, fix=fix, remedy="repair")
    if config.settings().get("IMEX_CMD_ENABLED") == "0":
        return ok(f"{SERVICE} is active. With IMEX_CMD_ENABLED=0, it does not tell of its peers")
    try:
        return judge_domain(commands.run(["nvidia-imex-ctl", "-N", "-j"], timeout=20))
    except commands.CommandTimeoutError:  # it asks every peer
        return _unknown("no answer in 20 s")


def judge_domain(answer: commands.Result) -> Finding:
    try:
        domain = limits.from_json(answer.stdout[answer.stdout.index("{") :].encode())
        nodes = list(domain["nodes"].values())
        troubles = [f"{node['host']} is {node['status']}" for node in nodes if node["status"] != "READY"]
        is_up = domain["status"] == "UP"
    except (ValueError, LookupError, TypeError, AttributeError):
        return _unknown(answer.tail(2) or systemd.last_log_lines(SERVICE, 1))
    if is_up:
        return ok(f"the IMEX domain is up, with {len(nodes)} {'node' if len(nodes) == 1 else 'nodes'}")
    return warn(
        f"the IMEX domain is {domain['status']}: {listing(troubles) or 'some nodes do not reach each other'}",
        cause="some IMEX peers are away, and jobs cannot use NVLink to them",
        fix="Unless they are under maintenance, see `nvidia-imex-ctl -N`. Check that all have the same list of peers "
        "and the same driver, and that port 50000 is open between them.",
    )


def _unknown(why: str) -> Finding:
    cause = "it is not known whether the IMEX peers are connected"
    return warn(f"`nvidia-imex-ctl -N -j` gives no report: {why}", cause=cause, fix=f"{_LOGS}.", kind="could_not_run")
