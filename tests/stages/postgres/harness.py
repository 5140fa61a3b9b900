"""PostgreSQL's pair of databases, and its server's settings."""

from contextlib import contextmanager

from tests.support.pair import DatabasePair
from tests.support.postgres import Database, write_password
from tests.support.waiting import eventually

_SLOTS = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
LOGGED = {"tables": [{"name": "t", "method": "LogBased"}]}
# Text that is stored out of line, since it does not compress.
LARGE_TEXT = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 625) n)"


class Pair(DatabasePair):
    system = "postgres"
    write_password = staticmethod(write_password)

    @property
    def slots(self):
        return [name for (name,) in self.source.rows(_SLOTS)]


@contextmanager
def configured(server, **settings):
    admin = Database(server, "postgres")

    def change(statements):
        before = admin.value("SELECT pg_conf_load_time()")
        for statement in [*statements, "SELECT pg_reload_conf()"]:
            admin.run(statement)
        eventually(lambda: admin.value("SELECT pg_conf_load_time()") > before, interval=0.02)

    change(f"ALTER SYSTEM SET {name} = '{value}'" for name, value in settings.items())
    try:
        yield
    finally:
        change(["ALTER SYSTEM RESET ALL"])
