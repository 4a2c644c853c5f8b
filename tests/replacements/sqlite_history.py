"""In the place of `history`: conversations in SQLite."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass

from agenthost.hookspecs import (
    Conversation,
    ConversationStore,
    Fault,
    Setting,
    Table,
    decode_message,
    encode_message,
    hookimpl,
)

replaces = "history"


@dataclass(frozen=True)
class Archive(Table):
    file: str = "archive.db"


ARCHIVE = Setting("archive", Archive, Archive())


class SqliteStore(ConversationStore):
    def __init__(self, database):
        self.database = database
        database.execute("CREATE TABLE IF NOT EXISTS messages (id, position, data, UNIQUE (id, position))")

    def add_message(self, conversation, position, message, usage):
        row = conversation.id, position, json.dumps(encode_message(message))
        self.database.execute("REPLACE INTO messages VALUES (?, ?, ?)", row)

    async def resume(self, id):
        id = id or self.database.execute("SELECT id, max(rowid) FROM messages").fetchone()[0]
        rows = self.database.execute("SELECT data FROM messages WHERE id = ? ORDER BY position", (id,)).fetchall()
        if not rows:
            raise Fault("The archive has no such conversation.")
        return Conversation(id, [decode_message(json.loads(data)) for (data,) in rows])


@hookimpl
def add_settings():
    return [ARCHIVE]


@hookimpl
def provide_store(host):
    database = sqlite3.connect(host.config.resolve(ARCHIVE.get(host.config).file), isolation_level=None)
    return SqliteStore(host.resources.enter_context(closing(database)))
