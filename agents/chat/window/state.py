"""What a conversation remembers of each model's view of it."""

import msgspec


class Place(msgspec.Struct, frozen=True, array_like=True):
    """A message and, in a reply, one of its steps."""

    message_id: str
    step: int = 0


class Marks(msgspec.Struct, frozen=True, omit_defaults=True):
    """Each applies to all that comes before its place. While they stand, so does the prompt."""

    shortened: Place | None = None
    without_files: Place | None = None
    dropped: Place | None = None
    released: Place | None = None
    """Before it, even what is kept, such as a loaded document, is dropped."""
    max_text_chars: int | None = None
    kept_ids: list[str] = []
    """The messages that hold something kept, which are read however old they are."""


class Budget(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a provider's refusals and counts have shown."""

    tokens: int | None = None
    """As the provider counts them."""
    bytes: int | None = None
    files: int | None = None
    learned_at: float = 0

    # One request's tokens: by our estimate, by the provider's count, and those outside messages.
    estimated: int = 0
    reported: int = 0
    overhead: int = 0


class WindowState(msgspec.Struct, frozen=True, omit_defaults=True):
    marks: Marks = Marks()
    budget: Budget = Budget()
