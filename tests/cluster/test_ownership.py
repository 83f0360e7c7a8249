"""One owner for each family of actors, and silence from a node that is no longer it."""

import time

import pytest
import trio

from agentsrt.runtime.backend.interface import FencedError
from agentsrt.runtime.errors import ConnectionLostError
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.instance.endings import Ending
from agentsrt.runtime.postgres import backend as backend_module, membership
from agentsrt.runtime.postgres.placement import LeaseTiming, NotOwnerError
from agentsrt.runtime.sockets import SERVICE_RESTART
from support.machine import Peer
from support.postgres import query
from support.postgres_nodes import Ringer, count, postgres_node, retire, until
from support.probe import Probe, inside, is_awake

ACTOR = ActorId("Probe", "a")
FACET = ActorId("Probe", "f", ACTOR)
UNAWARE = LeaseTiming(duration=600, renew_every=300)
"""A node that will not hear from the database unless it writes."""


@pytest.fixture(autouse=True)
def _no_alarms_yet():
    Ringer.rung.clear()


@pytest.fixture
def pause(monkeypatch):
    """Time passes while no code runs, as for a stopped process."""

    def pause(seconds):
        clock = membership._clock
        monkeypatch.setattr(membership, "_clock", lambda: clock() + seconds)

    return pause


async def test_an_agent_and_its_facets_stay_with_their_owner_while_asleep(database_url, tmp_path):
    async with (
        postgres_node(database_url, tmp_path) as owner,
        postgres_node(database_url, tmp_path, address="b:2") as other,
    ):
        await owner.get(Probe, "a").put("n", 1)
        await owner.end_instance(ACTOR, Ending.HIBERNATE)
        for actor in (ACTOR, FACET):
            assert owner.backend.placement.owns(actor)
            assert await owner.backend.placement.locate(actor) is None
            assert (await other.backend.placement.locate(actor)).address == "a:1"
            assert not other.backend.placement.owns(actor)
            with pytest.raises(NotOwnerError):
                await other.backend.acquire(actor, create=True)
        with pytest.raises(FencedError):
            await other.backend.delete(ACTOR)
        assert [each.owner for each in await other.backend.stored(None, "", 9)] == ["a:1"]
        assert [each.owner for each in await other.backend.search("PROBE/a", "", 9)] == ["a:1"]
        assert await other.backend.search("probe/b", "", 9) == []


async def test_nodes_that_ask_at_once_agree_on_the_owner(database_url, tmp_path):
    actors = [ActorId("Probe", str(number)) for number in range(100)]
    answers = {actor: set() for actor in actors}

    async def ask(placement, actor):
        peer = await placement.locate(actor)
        answers[actor].add(peer.id if peer else placement.node_id)

    async with postgres_node(database_url, tmp_path) as departed:
        for actor in actors[::2]:
            await departed.backend.placement.locate(actor)
    async with (
        postgres_node(database_url, tmp_path) as first,
        postgres_node(database_url, tmp_path) as second,
        trio.open_nursery() as nursery,
    ):
        ids = {node.backend.placement.node_id for node in (first, second)}
        for actor in actors:
            for node in (first, second):
                nursery.start_soon(ask, node.backend.placement, actor)
    assert {len(owners) for owners in answers.values()} == {1}
    assert set().union(*answers.values()) == ids


async def test_new_agents_go_to_a_lightly_loaded_node_that_takes_them(database_url, tmp_path):
    async with (
        postgres_node(database_url, tmp_path, address="busy:1") as busy,
        postgres_node(database_url, tmp_path, address="idle:1", timing=UNAWARE),
        postgres_node(database_url, tmp_path, address="front:1", takes_agents=False) as front,
    ):
        for number in range(8):
            await busy.get(Probe, f"busy {number}").put("n", 1)
        await busy.backend.membership.renew()
        placement = front.backend.placement
        owners = [await placement.locate(ActorId("Probe", str(each))) for each in range(20)]
        assert {owner.address for owner in owners} == {"idle:1"}
        assert [
            (peer.address, peer.load, peer.takes_agents) for peer in await placement.peers()
        ] == [
            ("busy:1", 8, True),
            ("front:1", 0, False),
            ("idle:1", 0, True),
        ]
        with pytest.raises(NotOwnerError):
            await front.get(Probe, "new").put("n", 1)


@pytest.mark.parametrize("opened_elsewhere", [False, True])
async def test_a_former_owner_that_has_not_noticed_cannot_commit(
    database_url, tmp_path, opened_elsewhere
):
    async with (
        postgres_node(database_url, tmp_path, timing=UNAWARE) as former,
        postgres_node(database_url, tmp_path) as successor,
    ):
        stub = former.get(Probe, "a")
        await stub.put("n", 1)
        retire(database_url, former)
        if opened_elsewhere:
            await successor.get(Probe, "a").read("n")
        with pytest.raises(ConnectionLostError):
            await stub.put("n", 2)
        assert not is_awake(stub)
        await successor.end_instance(ACTOR, Ending.EVICT)
        assert await successor.get(Probe, "a").read("n") == 1


async def test_a_late_commit_of_an_earlier_instance_is_refused_and_spoils_no_other(
    database_url, tmp_path
):
    async def write(lease, outcomes):
        lease.connection.execute("INSERT INTO _cf_kv VALUES ('k', 'v')")
        try:
            await lease.make_durable()
        except FencedError:
            outcomes.append(lease)

    async with postgres_node(database_url, tmp_path) as node:
        earlier = await node.backend.acquire(ACTOR, create=True)
        later = await node.backend.acquire(ACTOR, create=True)
        bystander = await node.backend.acquire(ActorId("Probe", "b"), create=True)
        assert later.epoch > earlier.epoch
        refused = []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(write, earlier, refused)
            nursery.start_soon(write, bystander, refused)
        assert refused == [earlier]
        assert count(database_url, "log") == 1
        for lease in (earlier, later, bystander):
            await lease.abandon()


async def test_a_late_deletion_spares_an_agent_opened_since(database_url, tmp_path):
    async with postgres_node(database_url, tmp_path) as node:
        ((asked_at,),) = query(database_url, "SELECT nextval('agentsrt.epochs')")
        await node.get(Probe, "a").put("n", 1)
        request = [node.backend.placement.node_id, ACTOR.hex, ACTOR.hex, asked_at]
        assert query(database_url, "SELECT agentsrt.erase(%s, %s, %s, true, %s)", request) == [
            (False,)
        ]
        assert count(database_url, "log") == 1


async def test_a_node_paused_past_its_lease_answers_no_read(database_url, tmp_path, pause):
    def read_then_pause(ctx):
        value = ctx.storage.kv.get("n")
        pause(UNAWARE.duration - UNAWARE.margin)
        return value

    async with postgres_node(database_url, tmp_path, timing=UNAWARE) as node:
        losses = []
        node.backend.placement.on_lease_lost(lambda: losses.append(is_awake(stub)))
        stub = node.get(Probe, "a")
        await stub.put("n", 1)
        with pytest.raises(ConnectionLostError):
            await inside(stub, read_then_pause)
        with pytest.raises(ConnectionLostError):
            await node.get(Probe, "a").read("n")
        assert losses == [False]
        assert not node.backend.placement.is_ready
        assert not node.backend.placement.owns(ACTOR)


async def test_a_lapse_closes_the_sockets_of_sleeping_agents(database_url, tmp_path, pause):
    async with postgres_node(database_url, tmp_path) as node:
        peer = await Peer.connect(node.get(Probe, "a").fetch)
        await node.end_instance(ACTOR, Ending.HIBERNATE)
        pause(60)
        await until(lambda: node.find_cell(ACTOR) is None)
        assert (await peer.closed())[0] == SERVICE_RESTART


async def test_a_node_comes_back_as_a_new_one_and_trusts_no_old_copy(database_url, tmp_path):
    async with postgres_node(database_url, tmp_path) as node:
        placement = node.backend.placement
        await node.get(Probe, "a").put("n", 1)
        await node.end_instance(ACTOR, Ending.HIBERNATE)
        former_id = placement.node_id
        retire(database_url, node)
        async with postgres_node(database_url, tmp_path) as other:
            await other.get(Probe, "a").put("n", 2)
        await until(lambda: placement.node_id not in (None, former_id))
        assert not placement.owns(ACTOR)
        assert await node.get(Probe, "a").read("n") == 2
        await until(lambda: count(database_url, "nodes") == 1)


async def test_a_dead_nodes_alarms_ring_with_no_client_once_its_lease_is_out(
    database_url, tmp_path
):
    def due_after_a_reset(ctx):
        ctx.storage.set_alarm(ctx.now() + 600, after_reset=ctx.now())

    async with (
        postgres_node(database_url, tmp_path, timing=UNAWARE) as dead,
        postgres_node(database_url, tmp_path),
    ):
        await inside(dead.get(Ringer, "root"), due_after_a_reset)
        await inside(
            dead.get(Probe, "a"),
            lambda ctx: inside(ctx.facets.get(Ringer, "facet"), due_after_a_reset),
        )
        dead.halt()
        statement = "UPDATE agentsrt.nodes SET expires_at = now() + '1 s' WHERE id = %s"
        expires_after = time.monotonic() + 1
        query(database_url, statement, [dead.backend.placement.node_id])
        await until(lambda: Ringer.rung)
        assert time.monotonic() >= expires_after
        await until(lambda: sorted(Ringer.rung) == ["facet", "root"])


async def test_an_alarm_behind_many_that_are_skipped_is_still_found(
    database_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(backend_module, "WAKES_PER_QUERY", 2)
    async with postgres_node(database_url, tmp_path) as node:
        node.is_in_memory = lambda _: True  # Keeps the node's own waker out of it.
        actors = [ActorId("Probe", str(number)) for number in range(7)]
        for number, actor in enumerate(actors):
            lease = await node.backend.acquire(actor, create=True)
            await lease.release(number + 1)
        found = await node.backend.next_wakes(lambda each: each != actors[-1].hex, 5)
        assert [(each.id, each.wake_at) for each in found] == [(actors[-1], 7)]


async def test_a_node_that_began_to_drain_during_a_poll_wakes_nothing(database_url, tmp_path):
    async with postgres_node(database_url, tmp_path) as node:
        await node.get(Probe, "a").put("key", 1)
        await node.end_instance(node.id_of(Probe, "a"), Ending.HIBERNATE)
        node.waker._wake_those_due = trio.sleep_forever  # This test polls in its place.
        await trio.sleep(3 * node.backend.wake_poll_interval)
        query(database_url, "UPDATE agentsrt.actors SET wake_at = 1")
        assert len(await node.backend.next_wakes(lambda _: False, 1)) == 1

        def begin_to_drain(_):
            node.backend.membership.takes_agents = False
            return False

        assert await node.backend.next_wakes(begin_to_drain, 1) == []


async def test_a_draining_node_hands_over_and_goes_on_locating(database_url, tmp_path):
    async with (
        postgres_node(database_url, tmp_path) as leaving,
        postgres_node(database_url, tmp_path, address="b:2") as staying,
    ):
        placement = leaving.backend.placement
        await leaving.get(Probe, "a").put("n", 1)
        await placement.drain()
        assert not placement.is_ready
        await leaving.get(Probe, "a").put("n", 2)
        await leaving.end_instance(ACTOR, Ending.CODE_UPDATE)
        await placement.give_up_agents()
        assert (await placement.locate(ACTOR)).address == "b:2"
        assert await staying.get(Probe, "a").read("n") == 2
