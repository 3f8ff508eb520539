import pytest

from tests.support.instance import Instance


@pytest.fixture
def instance(node):
    """It has the stack, as if from a baked image."""
    return Instance(node)


@pytest.fixture
def bare_instance(bare):
    return Instance(bare)
