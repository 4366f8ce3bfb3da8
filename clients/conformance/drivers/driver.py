"""The Python client's driver."""

import gc
import math
import struct
import sys
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import tablecast

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
MICROSECOND = timedelta(microseconds=1)
KINDS = {tablecast.WaitTimeoutError: "Timeout"}

PARSERS = {
    "bool": lambda text: text == "true",
    "int": int,
    "float": float,
    "decimal": Decimal,
    "date": lambda text: EPOCH.date() + timedelta(days=int(text)),
    "time": lambda text: (EPOCH + int(text) * MICROSECOND).time(),
    "timestamp": lambda text: EPOCH + int(text) * MICROSECOND,
    "str": str,
    "bytes": lambda text: bytes.fromhex(text[1:]),
    "uuid": lambda text: UUID(text[1:]),
    "null": lambda _: None,
}


def micros(moment):
    return (moment.replace(tzinfo=moment.tzinfo or timezone.utc) - EPOCH) // MICROSECOND


# By the type asked for and the type that came, so that a value of any other type fails.
PRINTERS = {
    ("bool", bool): lambda value: str(value).lower(),
    ("int", int): str,
    ("float", float): lambda value: "NaN" if math.isnan(value) else struct.pack(">d", value).hex(),
    ("decimal", Decimal): lambda value: f"{value:f}",
    ("date", date): lambda value: str((value - EPOCH.date()).days),
    ("time", time): lambda value: str(micros(datetime.combine(EPOCH, value))),
    ("timestamp", datetime): lambda value: str(micros(value)),
    ("str", str): lambda value: "x" + value.encode().hex(),
    ("bytes", bytes): lambda value: "x" + value.hex(),
    ("uuid", UUID): lambda value: "x" + value.hex,
}


def key(text):
    parts = (part.partition(":") for part in text.split("|"))
    values = tuple(PARSERS[kind](value) for kind, _, value in parts)
    return values[0] if len(values) == 1 else values


def show(value, kind):
    if value is None:
        return "null"
    if kind.endswith("[]") and type(value) is list:
        return "[" + " ".join(show(element, kind[:-2]) for element in value) + "]"
    return PRINTERS[kind, type(value)](value)


def show_row(row, columns):
    if row is None:
        return "none"
    return ",".join(
        show(row.text(name), "str") if kind == "text" else show(row[name], kind)
        for name, kind in (column.split(":") for column in columns.split(","))
    )


def scan(source, reverse, how):
    match how:
        case ["all"]:
            return source.scan(reverse=reverse)
        case ["range", *bounds]:
            start, stop = (None if bound == "-" else key(bound[1:]) for bound in bounds)
            first, last = (bound[0] == "=" for bound in bounds)
            return source.range(
                start, stop, include_start=first, include_stop=last, reverse=reverse
            )
        case [method, text]:
            return getattr(source, method)(key(text), reverse=reverse)


class Driver:
    def __init__(self):
        self.views = {}

    def answer(self, request):
        match request:
            case ["open", name]:
                self.dataset = tablecast.open(name)
            case ["view", slot]:
                self.views[slot] = self.dataset.view()
            case ["close", slot]:
                self.views[slot].close()
            case ["leak", count]:
                cycle = [self.dataset.view() for _ in range(int(count))]
                cycle.append(cycle)
                del cycle
                gc.collect()
            case ["wait_version", slot, version, timeout]:
                self.views[slot] = self.dataset.wait_for_version(version, int(timeout) / 1000)
            case ["wait_lsn", slot, lsn, timeout]:
                self.views[slot] = self.dataset.wait_for_lsn(lsn, int(timeout) / 1000)
            case ["hold", slot, table, text]:
                self.held = self.views[slot].table(table).get(key(text))
            case ["held", _, columns]:
                return show_row(self.held, columns)
            case ["version", slot]:
                return self.views[slot].version
            case ["age"]:
                return int(self.dataset.age() * 1000)
            case ["count", slot, table]:
                return len(self.views[slot].table(table))
            case ["watch", *tables]:
                self.watch = self.dataset.watch(*tables)
                return self.watch.view().version
            case ["next", timeout, columns]:
                if (update := self.watch.next(int(timeout) / 1000)) is None:
                    return "none"
                return update.version + "".join(
                    f";{it.table}:{show_row(it.old, columns)}>{show_row(it.new, columns)}"
                    for it in update.changes()
                )
            case [verb, slot, table, columns, *rest]:
                rows = find(self.views[slot].table(table), verb, rest)
                return ";".join(show_row(row, columns) for row in rows)
        return "ok"


def find(table, verb, rest):
    match verb, rest:
        case "get", [text]:
            return [table.get(key(text))]
        case "get_many", texts:
            return table.get_many(map(key, texts))
        case "scan", [index, order, *how]:
            return scan(table if index == "-" else table.index(index), order == "desc", how)


driver = Driver()
for line in sys.stdin.buffer:
    try:
        answer = driver.answer(line.decode().rstrip("\n").split("\t"))
    except tablecast.Error as error:
        answer = "error " + KINDS.get(type(error), type(error).__name__.removesuffix("Error"))
    print(answer, flush=True)
