import pytest

from tests.integration.awx.configuring import configure, fresh_awx


@pytest.fixture(scope="session")
def awx():
    """What the real awx.awx modules stored when they ran the example."""
    store = fresh_awx()
    configure(store).succeeded()
    return store
