import pytest

from tests.support.node import Node
from tests.support.upgrades import Upgrades


@pytest.fixture
def pair(lab):
    if lab.has_snapshot("pair"):
        lab.restore("pair")
    else:
        lab.restore("converged")
        lab.add_node()
        lab.save("pair")
    return Node(lab, 0), Node(lab, 1)


@pytest.fixture
def upgrades(lab, tmp_path):
    """Name it after `node` or `pair`, whose restore would take its credentials away."""
    return Upgrades(lab, tmp_path)
