"""Keeps count of the transactions that have been read, in the notation of either server."""

import struct
import uuid


class MariaDbGtids:
    """The last transaction of each domain."""

    def __init__(self, text: str) -> None:
        self._last = {each.partition("-")[0]: each for each in text.split(",") if each}

    def add(self, server: int, body: bytes) -> None:
        sequence, domain = struct.unpack_from("<QI", body)
        self._last[str(domain)] = f"{domain}-{server}-{sequence}"

    def __str__(self) -> str:
        return ",".join(self._last.values())


class MySqlGtids:
    """For each server, the runs of its transactions, each as its first and its last."""

    def __init__(self, text: str) -> None:
        self._runs: dict[bytes, list[list[int]]] = {}
        for source, *runs in (each.split(":") for each in text.split(",") if each):
            ends = (run.split("-") for run in runs)
            self._runs[uuid.UUID(source).bytes] = [[int(each[0]), int(each[-1])] for each in ends]

    def add(self, _server: int, body: bytes) -> None:
        source, number = struct.unpack_from("<16sQ", body, 1)
        merged: list[list[int]] = []
        for first, last in sorted([*self._runs.get(source, ()), [number, number]]):
            if merged and first <= merged[-1][1] + 1:
                merged[-1][1] = max(merged[-1][1], last)
            else:
                merged.append([first, last])
        self._runs[source] = merged

    def encoded(self) -> bytes:
        data = struct.pack("<Q", len(self._runs))
        for source, runs in self._runs.items():
            data += struct.pack("<16sQ", source, len(runs))
            data += b"".join(struct.pack("<QQ", first, last + 1) for first, last in runs)
        return data

    def __str__(self) -> str:
        return ",".join(
            ":".join([str(uuid.UUID(bytes=source)), *(f"{first}-{last}" for first, last in runs)])
            for source, runs in self._runs.items()
        )
