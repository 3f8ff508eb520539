"""What the actions of all jobs share. A node's whole roll is one task, so that it keeps its fork and its client."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

from ansible.errors import AnsibleConnectionFailure
from ansible.utils.display import Display

from ...module_utils._base.errors import GpuNodeError
from ...module_utils._base.plan import Plan, Step
from .._action import progress
from .._budget import rollout
from .._budget.ledger import Ledger, Slot
from .._budget.ledger_lease import LedgerLease
from .._kube import api, credentials, nodes, process
from .._kube.nodes import Member
from .._toml.action import RuntimeAction
from .host import DisconnectedError, GoneError, Host, deadline
from .settings import Settings
from .tally import Mark, Tally
from .visit import SlotLostError

_API_PATIENCE = 300
_ANSWER_SECONDS = 120
# ssh keeps the first value that it is given, so the operator's own stand.
_KEEPALIVE = "-o ServerAliveInterval=15 -o ServerAliveCountMax=20"
_PLANNED_FOR = "__k8s_gpu_stack_planned_for"  # the fact in which the role keeps our `planned_for`
_BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
_STEPS = {
    "plan": "the node to plan",
    "stage": "the change to be downloaded and built, while the node serves",
    "switch": "the GPUs to be free, and for the change to be installed and loaded",
    "revert": "the node to go back to what it had",
    "make": "the GPUs to be free, and for the remedy",
}


class MaintenanceAction(RuntimeAction):
    """It is also the Host's link."""

    job_name: ClassVar[str]

    def _settings_of(self, params: Mapping[str, Any]) -> Settings:
        raise NotImplementedError

    def _prepare(self) -> Plan:
        raise NotImplementedError

    def _roll(self) -> Plan:
        raise NotImplementedError

    def _finish(self) -> Plan:
        raise NotImplementedError

    def call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        raise NotImplementedError

    def make_plan(self, params: Mapping[str, Any]) -> Plan:
        # Hours can pass before a node's turn, and `kubectl config use-context` must not lead it to another cluster.
        self._planned_for = self.task_vars.get(_PLANNED_FOR, {}) if params["phase"] in ("roll", "finish") else {}
        self._params = {**params, "context": params["context"] or self._planned_for.get("context") or None}
        self._settings = self._settings_of(params)
        self._name = str(self.task_vars["inventory_hostname"])
        self._controller = process.controller()
        self._host = Host(self._name, self, self._settings.reboot, self._require_controller)
        if self._connection.transport == "ssh":
            extra = self._connection.get_option("ssh_extra_args") or ""
            self._connection.set_option("ssh_extra_args", f"{extra} {_KEEPALIVE}")
        self._tally, self._has_slot = Tally(credentials.run_directory(), self.job_name), False
        phases: dict[str, Callable[[], Plan]] = {
            "await": self._await,
            "prepare": self._prepare_counted,
            "roll": self._roll_counted,
            "finish": self._finish,
        }
        try:
            return phases[params["phase"]]()
        except SlotLostError as error:
            raise GpuNodeError(str(error)) from None

    def _prepare_counted(self) -> Plan:
        plan = self._prepare()
        self._tally.note(self._name, Mark.LEFT if plan.facts["is_due"] else Mark.NOT_DUE)
        return plan

    def _roll_counted(self) -> Plan:
        mark = Mark.NOT_DONE
        try:
            plan = self._roll()
            mark = Mark.DONE if plan.facts["is_good"] else mark
            return plan
        finally:
            self._tally.note(self._name, mark)
            if self._has_slot:  # a halt may leave thousands, and each would say so
                progress.show(self._tally.line())

    def _count_in(self) -> None:
        self._has_slot = True
        self._tally.note(self._name, Mark.IN_WORK)
        progress.show(self._tally.line())

    def _await(self) -> Plan:
        """For a host that does not answer: an interrupted run may have been rebooting it."""
        try:
            slots = list(self._ledger(api.connect(self._params)).slots.values())
        except GpuNodeError:  # the hosts that do answer will say what is wrong with the cluster
            slots = []
        if any(map(self._is_worth_waiting_for, slots)) and not self.is_dry:
            self._say("waiting for it to come back from where an earlier run left it")
            self._host.await_answer()
            return Plan(facts={"is_back": True})
        return Plan(facts={"is_back": False})

    def _is_worth_waiting_for(self, slot: Slot) -> bool:
        return slot.host == self._name

    def _ledger(self, cluster: api.Api) -> Ledger:
        return LedgerLease(cluster, self._settings.namespace, self._settings.pool).read()

    def _cluster(self) -> api.Api:
        return api.connect(self._params).patient(_API_PATIENCE)

    def _planned_member(self) -> Member:
        member = nodes.named(self._cluster(), self._params["node_name"])
        if member.node["metadata"]["uid"] != self._planned_for.get("uid"):
            raise GpuNodeError(
                f"Node {member.name} at {member.api.server} is not the one that was planned, so it may be another "
                "machine's, and was left alone. Check that the kubeconfig still leads to this cluster, and run again."
            )
        member.api.require_lasting_token()
        return member

    def _rollout_of(self, cluster: api.Api, *, is_dry: bool, **settings: object) -> rollout.Rollout:
        given = {**self._params["rollout"], **settings}
        chosen = rollout.Settings.of({name: value for name, value in given.items() if value != ""}, self.task_vars)
        return rollout.Rollout(cluster, chosen, progress=progress.show, check_mode=is_dry)

    def _with_versions(self, check: Mapping[str, Any]) -> dict[str, Any]:
        """What the roll has not seen anew is as the plan saw it."""
        return {**check, "versions": {**self.task_vars.get("k8s_gpu_stack_versions", {}), **check.get("versions", {})}}

    def _say(self, text: str) -> None:
        Display().display(f"{self._name}: {text}")

    def _require_controller(self) -> None:
        try:
            self._controller.require_alive()
        except GpuNodeError as error:
            raise SlotLostError(str(error)) from None

    @contextmanager
    def _linked(self, seconds: float, what: str) -> Iterator[None]:
        try:
            with deadline(seconds, what):
                yield
        except AnsibleConnectionFailure as error:
            raise DisconnectedError(str(error)) from None

    @contextmanager
    def _in_step(self, operation: str) -> Iterator[None]:
        with (
            self.waiting_for(_STEPS.get(operation, f"the node's step {operation}")),
            self._linked(self._settings.install, f"The step {operation} on {self._name}"),
        ):
            yield

    def check(self, **overrides: object) -> dict[str, Any]:
        """An override of None leaves the operator's value."""
        cluster = {name: self._params[name] for name in api.OPTIONS}
        options = {**self._params["check"], **cluster, "gpu_count": self._params["gpu_count"]}
        with self._linked(self._settings.validation, f"The validation of {self._name}"):
            return self.run_action("gpunode.stack.node_check", **without_none(options | without_none(overrides)))

    def boot_id(self) -> str | None:
        try:
            with deadline(_ANSWER_SECONDS, "Connecting"):
                self._connection.reset()
                reply = self._low_level_execute_command(_BOOT_ID, sudoable=False)  # type: ignore[no-untyped-call]
                self.forget_scratch()
        except (AnsibleConnectionFailure, GoneError):
            return None
        return str(reply["stdout"].split()[-1]) if reply["rc"] == 0 and reply["stdout"].strip() else None


def planned_for(member: Member) -> dict[str, str | None]:
    return {"context": member.api.context, "uid": member.node["metadata"]["uid"]}


def done(summary: str) -> list[Step]:
    """What a roll takes is known only afterwards."""
    return [Step(summary, lambda: None)] if summary else []


def without_none(given: Any) -> Any:
    """An option that was left out comes back from validation as None, which a second validation would refuse."""
    if isinstance(given, dict):
        return {name: without_none(value) for name, value in given.items() if value is not None}
    return given
