"""The frame that every module on the node runs in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from .._base.errors import GpuNodeError
from .._base.plan import Plan
from .._components.component import Component, Walk
from . import guard
from .attempt import Attempt, explain

Params = Mapping[str, Any]
Planner = Callable[[Params, ExitStack], Plan]


def run_module(argument_spec: dict[str, Any], make_plan: Planner) -> None:
    """Take the node's lock, plan, apply and report. Check mode only plans and reports."""
    module = AnsibleModule(argument_spec=argument_spec, supports_check_mode=True)
    attempt, guarded = Attempt(f"the module {module._name}"), under_guard(module, make_plan)
    run(module, lambda params, scratch: attempt.follow(guarded(params, scratch)), attempt)


def run_row(row: Component, rows: Sequence[Component] = ()) -> None:
    """A public module is its own row. `rows` is the table, for one that needs the others' daemons or refresh."""
    run_module(row.options(), lambda params, stack: row.plan(Walk(rows, stack), params))


def run_reader(argument_spec: dict[str, Any], make_plan: Planner) -> None:
    """For a module that changes nothing, and so runs beside whoever is at work on the node."""
    run(AnsibleModule(argument_spec=argument_spec, supports_check_mode=True), make_plan)


def under_guard(module: AnsibleModule, make_plan: Planner, *, configures: bool = True) -> Planner:
    def guarded(params: Params, scratch: ExitStack) -> Plan:
        scratch.enter_context(guard.permit(f"The module {module._name}", configures=configures))
        return make_plan(params, scratch)

    return make_plan if module.check_mode else guarded


def run(module: AnsibleModule, make_plan: Planner, attempt: Attempt | None = None) -> None:
    """The stack keeps the lock and scratch files until the plan is applied."""
    try:
        with ExitStack() as scratch:
            plan = make_plan(module.params, scratch)
            for warning in plan.warnings:
                module.warn(warning)
            if not module.check_mode:
                guard.apply(plan)
    except (GpuNodeError, OSError) as error:
        module.fail_json(msg=explain(error, attempt))
    module.exit_json(**plan.result(with_diff=module._diff))
