"""The frame that every action plugin runs in."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ...module_utils._base.errors import GpuNodeError
from ...module_utils._base.plan import Plan
from . import progress

_RESCUES = "__gpunode_rescues"  # set by a play that takes `is_lost` for unreachable, once it has summed up


def as_lost(error: AnsibleConnectionFailure, task_vars: Mapping[str, Any]) -> dict[str, Any]:
    """A failure that a play can rescue, which an unreachable host is not. For any other play, it raises."""
    if not task_vars.get(_RESCUES):
        raise error
    return {"failed": True, "changed": False, "is_lost": True, "msg": str(error)}


class PlannedAction(ActionBase):
    """Validates the arguments, plans, applies unless in check mode, and reports."""

    argument_spec: ClassVar[dict[str, Any]]
    _supports_check_mode = True
    _supports_async = False

    @property
    def is_dry(self) -> bool:
        return bool(self._task.check_mode)

    @property
    def shows_diff(self) -> bool:
        return bool(self._task.diff)

    @property
    def host_name(self) -> str:
        return str(self.task_vars.get("inventory_hostname", ""))

    def waiting_for(self, what: str) -> AbstractContextManager[None]:
        return progress.waiting(self.host_name, what)

    def make_plan(self, params: Mapping[str, Any]) -> Plan:
        raise NotImplementedError

    def printable(self, message: str) -> str:
        """A warning or an error, less any secret that this action has seen."""
        return message

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self.task_vars = task_vars or {}
        try:
            with progress.in_task(self.host_name, self._task.get_name(include_role_fqcn=False)):
                return self._run()
        except AnsibleConnectionFailure as error:
            # Ansible miscounts a batch with an unreachable host, and then goes on to the next in spite of this.
            if not self._task.any_errors_fatal:
                return as_lost(error, self.task_vars)
            lost = (
                f"The connection was lost, so the run stops here. {self.host_name} may be halfway through this step. "
                f"Run the playbook again once it answers. {error}"
            )
            return {"failed": True, "changed": False, "msg": lost}

    def _run(self) -> dict[str, Any]:
        _, params = self.validate_argument_spec(self.argument_spec)
        try:
            plan = self.make_plan(params)
            for warning in plan.warnings:
                Display().warning(self.printable(warning))
            if not self._task.check_mode:
                plan.apply()
        except GpuNodeError as error:
            return {"failed": True, "changed": False, "msg": self.printable(str(error))}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        return plan.result(with_diff=self.shows_diff)

    def run_action(self, name: str, **arguments: Any) -> dict[str, Any]:
        """Another action, as part of this task. Its failure becomes a GpuNodeError."""
        task = self._task.copy()
        task.action, task.args, task.any_errors_fatal = name, arguments, False  # a lost connection is ours to judge
        action = self._shared_loader_obj.action_loader.get(
            name,
            task=task,
            connection=self._connection,
            play_context=self._play_context,
            loader=self._loader,
            templar=self._templar,
            shared_loader_obj=self._shared_loader_obj,
        )
        result: dict[str, Any] = action.run(task_vars={**self.task_vars, _RESCUES: False})
        if result.get("failed"):
            raise GpuNodeError(result["msg"])
        return result

    def forget_scratch(self) -> None:
        """After a reboot, which may have emptied /tmp. Without pipelining, the next call makes a new directory."""
        if self._connection._shell.tmpdir:
            self._remove_tmp_path(self._connection._shell.tmpdir, force=True)

    def on_node(self, module: str, **arguments: Any) -> dict[str, Any]:
        """One remote call. A failure there becomes a GpuNodeError here."""
        result: dict[str, Any] = self._execute_module(
            module_name=f"gpunode.stack.{module}", module_args=arguments, task_vars=self.task_vars
        )
        if result.get("failed"):
            raise GpuNodeError(result.get("msg") or f"{module} failed on the node: {result}")
        return result
