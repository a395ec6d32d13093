import itertools

from hypothesis import given
from hypothesis import strategies as st

from kernelgate.sessions.checkpoints.spread import thinning_order

VERSIONS = st.sets(st.integers(1, 200))


@given(VERSIONS, VERSIONS)
def test_every_version_that_is_not_kept_goes_once(versions, kept):
    assert sorted(thinning_order(versions, kept)) == sorted(versions - kept)


@given(st.integers(1, 1500), st.integers(16, 40))
def test_a_full_quota_keeps_the_last_versions_and_one_near_each_older(cells, room):
    held = set()
    for version in range(1, cells + 1):
        held.add(version)
        if len(held) > room:
            held.remove(next(thinning_order(held, {version})))
    assert len(held) == min(cells, room) and held >= {cells, max(cells - 1, 1)}
    for earlier, later in itertools.pairwise([0, *sorted(held)]):
        # To replay up to any version takes at most twice as many cells as have run since.
        assert later - 1 - earlier <= 2 * (cells - later + 1)
