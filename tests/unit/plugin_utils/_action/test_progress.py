"""What a task says while it waits."""

from queue import SimpleQueue

import pytest

from ansible_collections.gpunode.stack.plugins.plugin_utils._action import progress


@pytest.fixture
def shown(monkeypatch):
    lines = SimpleQueue()
    monkeypatch.setattr(progress, "show", lines.put)
    monkeypatch.setattr(progress, "_LOOK_SECONDS", 0.01)
    monkeypatch.setattr(progress, "_EARLY_SILENCE", 0)
    return lines


def until(lines, text):
    while text not in (line := lines.get(timeout=60)):
        pass
    return line


def test_the_innermost_wait_breaks_the_silence_and_then_gives_way(shown):
    with progress.waiting("gpu1", "the node to be fit"):
        with progress.waiting("gpu1", "the probe pod"):
            assert until(shown, "probe").endswith(" so far)")
            assert shown.get(timeout=60).startswith("gpu1: waiting for the probe pod (")
        until(shown, "gpu1: waiting for the node to be fit (")


def test_a_wait_that_fails_leaves_nothing_behind(shown, monkeypatch):
    monkeypatch.setattr(progress, "_TASK_SILENCE", 0)
    with pytest.raises(KeyError), progress.waiting("gpu1", "a key"):
        raise KeyError
    with progress.in_task("gpu1", "Plan"):
        until(shown, 'gpu1: waiting for the task "Plan" (')


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.2, "0 s"), (59.9, "59 s"), (90, "1 min 30 s"), (610, "10 min"), (3720, "1 h 2 min")]
)
def test_a_duration_is_as_exact_as_is_of_use(seconds, text):
    assert progress.duration(seconds) == text
