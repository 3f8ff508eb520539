import pytest

from tests.support.ansible_runs import ROOT, run


@pytest.fixture(scope="session")
def tarball(tmp_path_factory):
    """The collection as `make dist` builds it."""
    directory = tmp_path_factory.mktemp("dist")
    run("ansible-galaxy", "collection", "build", "--output-path", directory, cwd=ROOT).succeeded()
    (built,) = directory.glob("*.tar.gz")
    return built
