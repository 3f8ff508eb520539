"""What the scenarios' tests share. Each case starts from a snapshot, so none depends on another."""

import pytest

from tests.lab import Lab
from tests.support.node import Node


@pytest.fixture(scope="session")
def lab():
    """The lab as converge left it, kept as the snapshot `converged`."""
    instance = Lab()
    if not instance.has_snapshot("converged"):
        instance.save("converged")
    return instance


@pytest.fixture
def bare(lab):
    lab.restore("bare")
    return Node(lab)


@pytest.fixture
def node(lab):
    lab.restore("converged")
    return Node(lab)
