import pytest

from tests.lab import downloads, serve_repositories
from tests.support import unattended
from tests.support.chroot import Chroot


@pytest.fixture(scope="session")
def repositories():
    with serve_repositories() as served:
        yield served


@pytest.fixture
def root(tmp_path):
    """Debian 12 with containerd and a kernel, and the bundle at /bundle."""
    chroot = Chroot(tmp_path, {})
    chroot.copy(unattended.bundle(), "/bundle")
    yield chroot
    chroot.remove()


@pytest.fixture
def old_root(root):
    """Its only Python is 3.9."""
    root.sh("dpkg --purge $(dpkg-query -W -f '${db:Status-Abbrev}${Package}\\n' '*python3*' | sed -n 's/^ii //p')")
    root.copy(downloads.python("3.9"), "/opt/python3.9")
    root.sh("ln -s /opt/python3.9/bin/python3.9 /usr/bin/python3")
    assert root.sh("python3 --version").startswith("Python 3.9.")
    assert root.sh("command -v python3.11 || true") == ""
    return root
