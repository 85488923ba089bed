from trainmend.memory.headroom import Headroom
from trainmend.memory.scheduler import Tally


def settle(remapping, replay_work, kept=900):
    """The headroom after ten passes in 1000 bytes, whose costs are functions of it."""
    headroom = Headroom()
    for _ in range(10):
        costs = {"remapping": remapping(headroom.size), "replay_work": replay_work(headroom.size)}
        headroom.review(Tally(saved=4000, dropped=4000 - kept, work=1.0, **costs), 1000)
    return headroom.size


def test_an_allocator_with_room_for_its_holes_gets_no_more():
    assert settle(lambda _: 0.01, lambda _: 0.1) == 0


def test_it_widens_until_the_allocator_stops_remapping():
    assert settle(lambda size: max(0, 0.4 - size / 500), lambda size: 0.1 + size / 10_000) == 200


def test_a_widening_that_costs_more_replay_than_it_saves_is_undone():
    assert settle(lambda size: 0.4 - size / 1000, lambda size: 0.1 if size <= 100 else 2.0) == 100


def test_it_takes_little_from_a_job_that_keeps_little():
    assert settle(lambda size: 0.4 - size / 1000, lambda _: 0.1, kept=30) == 40
