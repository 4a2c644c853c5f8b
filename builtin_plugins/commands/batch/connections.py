"""The connections that DBOS runs rows on."""

import threading
from typing import Any

import sqlalchemy as sql
from dbos import DBOSConfig

from agenthost.builtin_plugins.commands.batch.database import CONNECT_POSTGRES, Database

RECONNECT_SECONDS = 0.5


class Connections:
    """DBOS retries a failed connection for ever, with sleeps of up to 90 s that would keep the process from ending.

    So the waiting is done here, between `wait_out_outages` and `give_up`. At other times an outage is `Unreachable`.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._giving_up = threading.Event()
        self._giving_up.set()
        self._engine: sql.Engine | None = None

    def config(self) -> DBOSConfig:
        # There is no ping before each statement, since DBOS repeats one that has met a lost connection.
        url = self._database.url
        if self._database.is_local:  # SQLite has one writer, and other connections would sleep until they try again
            return {"system_database_url": url, "sys_db_pool_size": 1, "db_engine_kwargs": {"pool_pre_ping": False}}
        self._engine = sql.create_engine(url, connect_args=CONNECT_POSTGRES, pool_size=8, max_overflow=0)
        sql.event.listen(self._engine, "do_connect", self._connect)
        return {"system_database_url": url, "system_database_engine": self._engine}

    def _connect(self, dialect: Any, _: object, arguments: Any, keywords: Any) -> Any:
        while True:
            try:
                connection = dialect.connect(*arguments, **keywords)
                # Or a worker whose machine has gone would keep the rows that it was claiming.
                connection.execute("SET idle_in_transaction_session_timeout = '60s'")
                connection.commit()
                return connection
            except dialect.loaded_dbapi.OperationalError as error:
                if self._giving_up.wait(RECONNECT_SECONDS):
                    raise self._database.unreachable(error) from None

    def wait_out_outages(self) -> None:
        self._giving_up.clear()

    def give_up(self) -> None:
        self._giving_up.set()

    def close(self) -> None:
        if self._engine:
            self._engine.dispose()
