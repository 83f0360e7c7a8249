"""The tables that the runtime keeps in every actor's file."""

RESERVED_PREFIX = "_cf_"

NOTE_PREFIX = "note:"
"""Of the keys in `_cf_meta` that hold what the plain form of a value in `_cf_kv` leaves out."""
IS_NOTE = f"key GLOB '{NOTE_PREFIX}*'"

ACTOR_SCHEMA = """
CREATE TABLE _cf_kv (key TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE _cf_meta (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
"""
