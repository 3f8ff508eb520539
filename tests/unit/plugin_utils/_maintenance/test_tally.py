"""The nodes that are done, in work and left, and the time that they should take."""

from ansible_collections.gpunode.stack.plugins.plugin_utils._maintenance.tally import Mark, Tally, describe

DUE = [(f"n{number}", Mark.LEFT, 0) for number in range(11)]
CANARY = [*DUE, ("n0", Mark.IN_WORK, 0), ("n0", Mark.DONE, 600)]
WAVE = [*CANARY, ("n1", Mark.IN_WORK, 600), ("n2", Mark.IN_WORK, 600)]


def test_the_canary_alone_is_no_basis_for_a_time():
    assert describe(CANARY, 600) == "1 done, 0 in work, 10 left"
    assert describe(WAVE, 600) == "1 done, 2 in work (n1, n2), 8 left"


def test_the_time_follows_how_many_go_at_once():
    assert describe([*WAVE, ("n1", Mark.DONE, 1200)], 1200) == "2 done, 1 in work (n2), 8 left; about 40 min to go"


def test_a_failure_and_the_end_promise_no_time():
    done = [*WAVE, ("n1", Mark.DONE, 1200)]
    assert describe([*done, ("n2", Mark.NOT_DONE, 1200)], 1200) == "2 done, 1 failed or passed over, 0 in work, 8 left"
    assert describe([*done[len(DUE) :], ("n2", Mark.DONE, 1200)], 1200) == "3 done, 0 in work, 0 left"


def test_a_second_import_of_the_playbook_counts_anew(tmp_path):
    for host, mark in [("a", Mark.IN_WORK), ("a", Mark.DONE), ("a", Mark.NOT_DUE), ("b", Mark.LEFT)]:
        Tally(tmp_path, "upgrade").note(host, mark)
    assert Tally(tmp_path, "upgrade").line() == "upgrade: 0 done, 0 in work, 1 left"
