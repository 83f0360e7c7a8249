"""An instance's part in history: it stamps the commits, and gives out bookmarks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from agentsrt.runtime.errors import BookmarkError
from agentsrt.runtime.history.bookmarks import Bookmark, parse_bookmark, shown
from agentsrt.runtime.history.restores import Restore, Restores
from agentsrt.runtime.history.stamps import (
    LINEAGE_BYTES,
    Stamp,
    begin_lineage,
    last_moment_of,
    read_stamp,
    remove_stamp,
    replace_stamp,
    time_of,
)

if TYPE_CHECKING:
    from agentsrt.runtime.instance.instance import Instance

MAX_CLOCK_LEAD = 60
"""A time further ahead than this is a mistake, such as milliseconds for seconds."""


class History:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self.is_on: bool = instance.settings.keep_history is not None
        self.wants_restore = False
        self.is_just_restored = False
        """No instance has started since a restore."""
        self._stamp: Stamp | None = None
        self._latest = 0
        self._opened_at = 0
        self._was_wiped = False
        self._on_stamp: list[Callable[[int], None]] = []

    def take_over(self, *, has_history: bool) -> None:
        """Called before a new instance's first event."""
        if has_history:
            run = self._instance.committer.database.run
            self._instance.holds.take_over()
            self.is_just_restored = bool(Restores(run).is_fresh.get())
            if (stamp := read_stamp(run)) is not None and self.is_on:
                self._latest = stamp.moment
            elif not self.is_on and (stamp is not None or not self._instance.holds.listed()):
                # At once, so that a parent's unbroken history vouches for its facets'.
                remove_stamp(run)
        if self.is_on:
            self._opened_at = self.next_moment()

    def note_start(self) -> None:
        if self.is_just_restored:
            self.is_just_restored = False
            Restores(self._instance.committer.database.run).is_fresh.set(None)

    def next_moment(self, after: int = 0) -> int:
        """Later than all before it, also an earlier process's whose clock was ahead."""
        if (parent := self._instance.parent) is not None:
            self._latest = parent.history.next_moment(max(after, self._latest))
        else:
            world = self._instance.node.world
            self._latest = max(world.moments.next(world.now()), after + 1, self._latest + 1)
        return self._latest

    # For the committer.

    def before_commit(self) -> None:
        if not self.is_on:
            return
        committer = self._instance.committer
        if not committer.database.dirty:
            return
        run, was_wiped = committer.database.run_unfenced, self._was_wiped
        self._was_wiped = False
        if was_wiped:  # A free page keeps its contents, which would be kept with its next use.
            run("PRAGMA incremental_vacuum")
        if not self._follow_last_stamp():
            self._begin_if_worth_it(was_wiped)
        while self._on_stamp:
            self._on_stamp.pop()(self._latest)

    def _follow_last_stamp(self) -> bool:
        """False if there is none. It is read only if a gap or a wipe has changed it."""
        database, known = self._instance.committer.database, self._stamp
        if known is not None:
            self._stamp, written = known.followed_at(self.next_moment()), database.rows_written
            replace_stamp(database.run_unfenced, known, self._stamp)
            if database.rows_written > written:
                return True
        self._stamp = read_stamp(database.run_unfenced)
        return self._stamp is not None and self._follow_last_stamp()

    def _begin_if_worth_it(self, was_wiped: bool) -> None:
        committer = self._instance.committer
        if self._on_stamp or not committer.is_as_good_as_new():
            lineage = self._instance.node.world.random.randbytes(LINEAGE_BYTES)
            moment = self.next_moment()
            began = moment if was_wiped else self._opened_at
            stamp = Stamp(lineage, True, began, began, moment)
            begin_lineage(committer.database.run_unfenced, stamp)
        else:
            self._opened_at = self.next_moment()

    def expires_at(self) -> float | None:
        """Until when an actor that holds nothing is worth keeping for what it once held."""
        if (keep := self._instance.settings.keep_history) is None:
            return None
        stamp = read_stamp(self._instance.committer.database.run_unfenced)
        if stamp is None or time_of(stamp.moment) + keep <= self._instance.node.world.now():
            return None
        return time_of(stamp.moment) + keep

    # For `Storage`.

    def wipe(self) -> None:
        """Nothing leads back past this commit. The stored segments go with the facets."""
        database = self._instance.committer.database
        self._instance.holds.forget_all()
        remove_stamp(database.run)
        database.when_kept(lambda: setattr(self, "_was_wiped", True))

    async def current_bookmark(self) -> str:
        return Bookmark(await self._commit_now()).text_for(self._instance.id)

    async def bookmark_for_time(self, time: float) -> str:
        instance = self._instance
        if time > instance.node.world.now() + MAX_CLOCK_LEAD:
            raise BookmarkError(
                f"{time:.0f} seconds since 1970 is in the future. Give a time that has passed, "
                "such as ctx.now() - 3600, in seconds and not milliseconds."
            )
        moment = min(await self._commit_now(), last_moment_of(max(0, time)))
        await self._check_reaches(moment)
        return Bookmark(moment).text_for(instance.id)

    async def ask_for_restore(self, text: str, *, sub_agents: bool) -> str:
        instance = self._instance
        self._check_on()
        restores = Restores(instance.committer.database.run)
        moment, took_sub_agents = restores.resolve(parse_bookmark(text, instance.id))
        if moment > (asked_at := await self._commit_now()):
            raise BookmarkError(f"That bookmark is for {shown(moment)}, which is in the future.")
        await self._check_reaches(moment)
        restores.pending.set(Restore(asked_at, moment, sub_agents or took_sub_agents))
        self.wants_restore = True
        await instance.output.wait()  # The abort that usually follows would drop the request.
        return Bookmark(asked_at, is_undo=True).text_for(instance.id)

    async def _commit_now(self) -> int:
        """The moment of a commit that has every write so far, and none that comes after."""
        self._check_on()
        instance, moments = self._instance, []
        instance.committer.database.expect_commit()
        resume = instance.input.pause()

        def stamped(moment: int) -> None:
            moments.append(moment)
            resume()

        self._on_stamp.append(stamped)
        await instance.output.wait()
        instance.check_storage()
        return moments[0]

    async def _check_reaches(self, moment: int) -> None:
        from agentsrt.runtime.history import past  # Slow to import.

        await past.check_reaches(self._instance.node, self._instance.id, moment)

    def _check_on(self) -> None:
        if not self.is_on:
            raise BookmarkError(
                "No history is kept, so there are no bookmarks. Turn it on with "
                "App(..., settings=Settings(keep_history=seconds))."
            )
