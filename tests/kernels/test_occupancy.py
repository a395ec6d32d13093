from kernelgate.kernels.occupancy import LONG_IDLE_S, Occupancy, Occupant


def test_the_long_idle_hibernate_first_then_the_key_over_its_share_then_the_rest():
    forgotten = Occupant("gone", 10, "idle", unused_s=LONG_IDLE_S)
    quiet = Occupant("quiet", 10, "idle", unused_s=9)
    older, newer = Occupant("greedy", 20, "idle", 2), Occupant("greedy", 20, "idle", 1)
    now = Occupancy([newer, quiet, older, forgotten, Occupant("greedy", 70, "working")], 100)
    assert now.to_hibernate(130, grace_s=0) == []
    assert now.to_hibernate(100, grace_s=0) == [forgotten, older]
    assert now.to_hibernate(0, grace_s=10) == [forgotten, older, newer]
    assert now.to_hibernate(0, grace_s=0) == [forgotten, older, newer, quiet]


def test_only_a_key_over_its_share_has_work_stopped_however_large_another_sandbox_is():
    small, large = Occupant("greedy", 20, "working"), Occupant("greedy", 30, "working")
    others = [Occupant("quiet", 45, "working"), Occupant("greedy", 35, "starting")]
    now = Occupancy([small, large, *others], 100)
    assert (now.share, now.to_stop()) == (55, [large, small])


def test_nobody_gives_way_for_memory_that_is_about_to_be_free():
    leaving = [Occupant("greedy", 60, "leaving"), Occupant(None, 30, "leaving")]
    now = Occupancy([Occupant("greedy", 60, "working"), Occupant("b", 9, "idle"), *leaving], 100)
    assert (now.total, now.staying) == (159, 69)
    assert now.to_stop() == now.to_hibernate(100, grace_s=0) == []
