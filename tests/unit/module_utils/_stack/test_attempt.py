import errno
import os

import pytest

from ansible_collections.gpunode.stack.plugins.module_utils._base.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils._base.plan import Plan, Step
from ansible_collections.gpunode.stack.plugins.module_utils._stack.attempt import Attempt, explain


@pytest.mark.parametrize(("user", "said", "unsaid"), [(1000, "become", "lsattr"), (0, "lsattr", "become")])
def test_only_who_is_not_root_is_told_to_become_it(monkeypatch, user, said, unsaid):
    monkeypatch.setattr(os, "geteuid", lambda: user)
    message = explain(PermissionError(errno.EPERM, "Operation not permitted", "/etc/modprobe.d/gpunode.conf"))
    assert "/etc/modprobe.d/gpunode.conf" in message
    assert said in message
    assert unsaid not in message


def test_an_error_names_the_step_that_failed_and_those_before_it():
    def refuse():
        raise GpuNodeError("It is busy.")

    made, attempt = [], Attempt("the module kernel_modules")
    plan = Plan([Step("write a", lambda: made.append("a")), Step("load b", refuse), Step("load c", made.clear)])
    with pytest.raises(GpuNodeError) as failure:
        attempt.follow(plan).apply()
    assert made == ["a"]
    assert explain(failure.value, attempt).splitlines() == [
        "It is busy.",
        'This came up in the step "load b" of the module kernel_modules, after "write a". No later step was made.',
    ]
