import pytest

from ansible_collections.gpunode.stack.plugins.module_utils.errors import GpuNodeError
from ansible_collections.gpunode.stack.plugins.module_utils.host import maintenance


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state/maintenance.json"


def test_a_second_holder_is_refused_and_cannot_release(path):
    maintenance.take("first", 60, path=path)
    with pytest.raises(GpuNodeError, match="first is working"):
        maintenance.take("second", 60, path=path)
    maintenance.release("second", path)
    assert maintenance.holder(path) == "first"
    maintenance.release("first", path)
    assert not path.exists()


def test_an_expired_or_dead_holder_is_replaced(path):
    maintenance.take("first", -1, path=path)
    assert maintenance.holder(path) is None
    maintenance.take("second", 60, path=path)
    maintenance.take("third", 60, from_holder="second", path=path)
    assert maintenance.holder(path) == "third"
