import json
import os
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.plan import Plan
from ansible_collections.gpunode.stack.plugins.module_utils._components.imex import (
    checks,
    config,
    planning,
    row,
    starting,
)
from ansible_collections.gpunode.stack.plugins.module_utils._components.machine import Expected, Machine
from ansible_collections.gpunode.stack.plugins.module_utils._gpu import exposure, gpu_users, smi, state
from ansible_collections.gpunode.stack.plugins.module_utils._host import boot_unit, commands
from ansible_collections.gpunode.stack.plugins.module_utils._host.processes import Process
from tests.support.units import Service, converge

ROW = row.Imex()
PEERS = ["192.0.2.9", "127.0.0.1"]
SERVING = {"mode": "service", "peers": PEERS}


@pytest.fixture
def service(tmp_path, monkeypatch):
    """Its `peers` are those that the daemon read when it started."""

    def start():
        made.peers = config.peers()
        return made.peers

    made = Service(starting.SERVICE, tmp_path, monkeypatch, start)
    made.jobs, made.has_channel = [], False
    for owner, name, value in (
        (config, "PATH", tmp_path / "imex/config.cfg"),
        (config, "RECORD", tmp_path / "imex.json"),
        (planning, "PACKAGED", [tmp_path]),
        (planning, "_START_SECONDS", 0),
        (starting, "has_channel", lambda: made.has_channel),
        (starting, "make_channel", lambda: setattr(made, "has_channel", True)),
        (starting, "remove_channel", (tmp_path / "channel0").unlink),
        (planning, "CHANNEL", tmp_path / "channel0"),
        (commands, "find", str),
        (smi, "gpus", list),
        (exposure, "exposed", list),
        (gpu_users, "confined_containers", lambda: made.jobs),
        (state, "loaded", lambda: state.Module("580.95.05", "open")),
    ):
        monkeypatch.setattr(owner, name, value)
    config.PATH.parent.mkdir()
    config.PATH.write_text("# ours\nLOG_LEVEL=2\nIMEX_CMD_ENABLED=0\n")
    (tmp_path / starting.SERVICE).write_text("[Service]\n")
    return made


def tree(root):
    return {path: path.is_symlink() or path.read_bytes() for path in root.rglob("*") if not path.is_dir()}


def check():
    return row.imex_serves(Machine(Expected()))


def test_the_service_gets_its_peers_and_all_goes_again(service, tmp_path):
    before = tree(tmp_path)
    assert (converge(ROW), check().status, service.verbs) == ([], "ok", [])
    converge(ROW, **SERVING)
    assert (service.peers, service.has_channel, check().status) == (PEERS, True, "ok")
    assert (boot_unit.WANTED / starting.SERVICE).exists() and tree(tmp_path)[config.PATH] == before[config.PATH]
    assert converge(ROW, **SERVING) == converge(ROW, **ROW.kept()) == []
    converge(ROW, mode="service", peers=[*PEERS, "tray-3.example"])
    assert (service.peers[-1], service.verbs) == ("tray-3.example", ["start", "stop", "start"])
    converge(ROW)
    assert (tree(tmp_path), service.state, ROW.kept()) == (before, "inactive", None)


@pytest.mark.parametrize("saved", ["{}\n", "\ufeff# rack 7\r\n{}\r\n\r\n", " {} # first"])
def test_the_operators_own_daemon_is_taken_over_and_given_back(service, tmp_path, saved):
    theirs = tmp_path / "their peers"
    config.PATH.write_bytes(saved.format(f"IMEX_NODE_CONFIG_FILE={theirs}").encode())
    theirs.write_bytes(saved.format("127.0.0.1").encode())
    boot_unit.enable(tmp_path / starting.SERVICE)
    starting.ask_to_start()
    before = tree(tmp_path)
    for same in ([], ["127.0.0.1"]):
        converge(ROW, mode="service", peers=same)
        assert (service.verbs, theirs.read_bytes()) == (["start"], before[theirs])
    converge(ROW, **SERVING)
    converge(ROW, mode="service", peers=PEERS[::-1])
    assert service.peers == PEERS[::-1]
    leaving = ROW.remove(SimpleNamespace(is_live=True, goes=lambda _: False))
    Plan([*leaving.down, *leaving.steps]).apply()
    assert (tree(tmp_path), service.state, service.peers) == (before, "active", ["127.0.0.1"])


def test_for_compute_domains_the_unit_is_masked(service, tmp_path, monkeypatch):
    before = tree(tmp_path)
    converge(ROW, **SERVING)
    converge(ROW, mode="compute_domains")
    assert os.readlink(boot_unit.UNITS / starting.SERVICE) == os.devnull
    assert (service.state, list(boot_unit.WANTED.iterdir()), check().status, ROW.up(None)) == ("inactive", [], "ok", [])
    assert converge(ROW, **ROW.kept()) == []
    with pytest.raises(GpuNodeError, match=r"would not work on 550\.54\.15"):
        ROW.require_driver({"version": "550.54.15"}, "6.1", peermem=False)
    converge(ROW)
    assert tree(tmp_path) == before
    monkeypatch.setattr(state, "loaded", lambda: state.Module("570.133.20", "open"))
    with pytest.raises(GpuNodeError, match=r"need driver 570\.158\.01"):
        converge(ROW, mode="compute_domains")


@pytest.mark.parametrize("wanted", [{}, {"mode": "compute_domains"}, {"mode": "service", "peers": PEERS[1:]}])
def test_the_daemon_is_started_beside_a_job_and_never_stopped_under_one(service, wanted):
    service.jobs.append(Process(0, "trainer"))
    converge(ROW, **SERVING)
    with pytest.raises(GpuNodeError, match=r"Stopping IMEX .*trainer"):
        converge(ROW, **wanted)


@pytest.mark.parametrize("wanted", [{}, {"mode": "compute_domains"}])
def test_the_channel_is_not_taken_from_a_pod_while_the_daemon_is_down(service, wanted):
    converge(ROW, **SERVING)
    planning.CHANNEL.touch()
    service.state = "failed"
    service.jobs.append(Process(0, "trainer"))
    with pytest.raises(GpuNodeError, match="trainer"):
        converge(ROW, **wanted)


@pytest.mark.parametrize(
    ("peers", "words"),
    [
        ([], "has no peers"),
        (["192.0.2.9", "2001:db8::1"], "none of this node's addresses"),
        (["127.0.0.1", " 127.0.0.1"], "twice"),
        *(([bad], "cannot connect to") for bad in ("", "10.0.0.1:50000", "10.0.0.256", "10.0.0.0/24", "a b", "a\nb")),
        (["127.0.0.1", "fe80::1%a\nb"], "cannot connect to"),
    ],
)
def test_peers_with_which_it_would_not_start_are_refused(service, peers, words):
    with pytest.raises(GpuNodeError, match=words):
        converge(ROW, mode="service", peers=peers)


def test_a_daemon_that_waits_for_its_peers_fails_nothing_and_one_that_is_down_is_repaired(service):
    service.is_waiting = True
    converge(ROW, **SERVING)
    assert (check().status, check().remedy, converge(ROW, **SERVING)) == ("warn", "none", [])
    assert not any(remedy.is_due() for remedy in ROW.up(None))
    service.is_waiting, service.state = False, "failed"
    assert (check().status, check().remedy) == ("fail", "repair")
    (due,) = (remedy for remedy in ROW.up(None) if remedy.is_due())
    due.apply()
    assert check().status == "ok"


def domain(status, *nodes):
    listed = {str(number): {"status": each, "host": f"192.0.2.{number}"} for number, each in enumerate(nodes)}
    return json.dumps({"nodes": listed, "timestamp": "1/2/2026 10:00:00.000", "status": status})


@pytest.mark.parametrize(
    ("printed", "status", "words"),
    [
        (domain("UP", "READY", "READY"), "ok", "with 2 nodes"),
        (domain("DEGRADED", "READY", "UNAVAILABLE"), "warn", "192.0.2.1 is UNAVAILABLE"),
        (domain("DEGRADED", "READY", "READY"), "warn", "do not reach each other"),
        (domain("DOWN", "WAITING_FOR_RECOVERY"), "warn", "is DOWN"),
        *((odd, "warn", "gives no report") for odd in ("failed to connect", "{", '{"nodes": [1]}', '{"nodes": {}}')),
    ],
)
def test_no_state_of_the_peers_makes_this_node_unfit(printed, status, words):
    found = checks.judge_domain(commands.Result((), 0, printed, ""))
    assert (found.status, found.remedy) == (status, "none")
    assert words in found.evidence


def test_the_channel_follows_the_drivers_number(tmp_path, monkeypatch):
    channel = tmp_path / "nvidia-caps-imex-channels/channel0"
    for name, path in {"CHANNEL": channel, "LINKS": tmp_path / "char", "DRIVERS": tmp_path / "devices"}.items():
        monkeypatch.setattr(starting, name, path)
    for major in (234, 511):
        starting.DRIVERS.write_text(f"Character devices:\n235 nvidia-caps\n{major} nvidia-caps-imex-channels\n")
        assert not starting.has_channel()
        try:
            starting.make_channel()
        except PermissionError:
            pytest.skip("device files cannot be made here")
        assert (channel.stat().st_rdev, channel.stat().st_mode & 0o777) == (os.makedev(major, 0), 0o666)
        assert starting.has_channel() and [link.name for link in starting.LINKS.iterdir()] == [f"{major}:0"]
