"""A bootstrapped VM for the benchmarks that need one."""

import contextlib
import os
from collections.abc import Iterator

from tests.lab import Lab
from tests.lab.host import sigterm_as_exit
from tests.support.node import Node


@contextlib.contextmanager
def converged() -> Iterator[Lab]:
    """A lab that is up already is used, from the snapshot that GPUNODE_LAB_SNAPSHOT names, and is left up."""
    lab, snapshot = Lab(), os.environ.get("GPUNODE_LAB_SNAPSHOT", "converged")
    if lab.vm.qemu.pid and lab.has_snapshot(snapshot):
        lab.restore(snapshot)
        yield lab
        return
    with sigterm_as_exit():
        lab.up()
        try:
            Node(lab).bootstrap().succeeded()
            lab.save("converged")
            yield lab
        finally:
            lab.down()
