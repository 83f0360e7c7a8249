"""Puts the stored media back where a client has posted links to it.

A link may hold its client's credentials, and only this agent can serve it. So none is ever stored
or shown to a model, not even one that leads nowhere.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from agentsrt.agents import wire
from agentsrt.agents.chat.browser import media
from agentsrt.agents.chat.browser.media import Link, Media
from agentsrt.agents.chat.browser.shown import Shown, size_in_request
from agentsrt.agents.chat.consent.authority import RefusedError
from agentsrt.agents.chat.messages.message import Message, Part, is_tool
from agentsrt.agents.chat.messages.reconcile import Unchanged
from agentsrt.agents.chat.turns.store import Store

GONE = "[This file has been deleted.]"
FRAMES_READ = 4
"""A link is short and its media is not, so one frame may have the agent read, and then store, only
this many times the most that it could have carried."""

_MARK = f"{media.SEGMENT}/".encode()
_SIGNS_OF_MEDIA = (_MARK, b'"data:', b'"mimeType"')


class PostedLinks:
    """For one frame."""

    def __init__(self, store: Store, shown: Shown) -> None:
        self._transcript = store.transcript
        self._shown = shown
        self._read: dict[str, dict[str, Media]] = {}
        self._limit = FRAMES_READ * store.ctx.settings.max_message_bytes
        self._bytes_read = self._bytes_put_back = 0
        self._has_lost = self._has_lost_any = False
        self._posted_bytes = 0
        self._large_ids: list[str] = []

    def resolved(self, posted: Sequence[Message], *, is_request: bool) -> list[Message]:
        """Raises `RefusedError`."""
        everything = msgspec.json.encode(posted)
        self._posted_bytes = size_in_request(everything)
        if not any(sign in everything for sign in _SIGNS_OF_MEDIA):
            return list(posted)
        messages = []
        for message in posted:
            self._has_lost = False
            json = msgspec.json.encode(message)
            if self._shown.may_have_media(len(json)):
                self._large_ids.append(message.id)
            messages.append(self._resolved(message) if _MARK in json else message)
            self._has_lost_any |= self._has_lost
            if self._has_lost and message.id in self._transcript:
                messages[-1] = Unchanged.of(message)  # Its tab is behind.
            elif self._has_lost and is_request and message is posted[-1]:
                raise RefusedError("A file in this message is not in this chat. Attach it again.")
        return messages

    def resolved_output(self, output: Any) -> Any:
        """Of a tool that ran in the client."""
        return media.swapped_output(output, partial(self._put_back, ""))

    def is_sender_behind(self) -> bool:
        """Whether it holds dead links, or more than it should post again with its next request."""
        return (
            self._has_lost_any
            or self._posted_bytes > self._shown.room_to_post_back
            or any(map(self._shown.linked, self._large_ids))
        )

    def _resolved(self, message: Message) -> Message:
        wire.check_depth([message.metadata, *message.parts], "A message")
        if (piece := self._shown.linked(message.id)) is None:
            if self._transcript.holds_exactly(message):
                return message  # The app itself stored what looks like a link.
        else:
            sent = msgspec.json.decode(piece.json, type=Message)
            if media.with_relative_links(message) == media.with_relative_links(sent):
                return Unchanged.of(message)  # As nearly all are, so their media is not read.
        return replace(message, parts=[self._part(message.id, part) for part in message.parts])

    def _part(self, message_id: str, part: Part) -> Part:
        whole = media.swapped_part(part, partial(self._put_back, message_id))
        is_lost_file = not is_tool(part) and whole.get("url") == GONE
        return {"type": "text", "text": GONE} if is_lost_file else whole

    def _put_back(self, message_id: str, text: str, bare_type: str | None) -> str:
        if (link := Link.at(text)) is None:
            return text
        # The file may have been moved here from a message that has gone since.
        found = self._find(message_id, link) or self._find(link.message_id, link)
        if found is None:
            self._has_lost = True
            return GONE
        self._bytes_put_back += len(found.text)
        self._check_limit()
        return found.text if bare_type else found.url

    def _find(self, message_id: str, link: Link) -> Media | None:
        if message_id not in self._read:
            found = self._read[message_id] = self._shown.media_of(message_id)
            self._bytes_read += sum(len(each.text) for each in found.values())
            self._check_limit()
        return self._read[message_id].get(link.digest)

    def _check_limit(self) -> None:
        if max(self._bytes_read, self._bytes_put_back) > self._limit:
            raise RefusedError(
                f"The new and changed messages link to over {self._limit} bytes of files. "
                "Send fewer at a time."
            )
