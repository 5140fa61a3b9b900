"""The databases that generated cases share. Emptying them is far quicker than making new ones."""

from dataclasses import dataclass

from psycopg import Connection

from tests.support.manifests import manifest
from tests.support.postgres import PASSWORD, Database

NAMES = ("eu", "us", "warehouse", "truth")


@dataclass
class Databases:
    """Two shards to read, a warehouse to write, and `truth`, where the expected results are worked out."""

    each: dict[str, Database]
    sessions: dict[str, Connection]

    @classmethod
    def on(cls, server):
        each = {name: server.database(name) for name in NAMES}
        return cls(each, {name: database.connect() for name, database in each.items()})

    def run(self, name, statements, values=None):
        cursor = self.sessions[name].execute(statements, values)
        return cursor.fetchall() if cursor.description else None

    def tables(self, name):
        query = "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname = 'public'"
        return [table for (table,) in self.run(name, query)]

    def manifests(self):
        connections = [
            manifest("Connection", name, database.spec())
            for name, database in self.each.items()
            if name != "truth"
        ]
        secret = {"kind": "Secret", "metadata": {"name": "postgres"}, "stringData": {"password": PASSWORD}}
        return [*connections, {"apiVersion": "v1", **secret}]

    def clear(self):
        for name in NAMES:
            slots = "FROM pg_replication_slots WHERE database = current_database()"
            self.run(name, f"SELECT pg_terminate_backend(active_pid, 5000) {slots} AND active")
            self.run(name, f"SELECT pg_drop_replication_slot(slot_name) {slots}")
            for (publication,) in self.run(name, "SELECT pubname FROM pg_publication"):
                self.run(name, f'DROP PUBLICATION "{publication}"')
            self.run(name, "DROP SCHEMA IF EXISTS public, _headrace CASCADE; CREATE SCHEMA public")
