"""The contenders of python.rs. Only Tablecast's make a datetime; the peers keep a number."""

import sqlite3
import struct
import sys
from array import array
from pathlib import Path

import redis

import tablecast

REQUEST = 200
SELECT = "SELECT price, updated_at FROM products WHERE id"

sqlite_file, valkey_url, directory, keys_file = sys.argv[1:]
dataset = tablecast.open(directory)
cursor = sqlite3.connect(f"file:{sqlite_file}?immutable=1", uri=True).cursor()
cursor.executescript("PRAGMA mmap_size = 1000000000000; PRAGMA cache_size = -2000000; BEGIN")
valkey = redis.Redis.from_url(valkey_url, single_connection_client=True)
assert redis.utils.HIREDIS_AVAILABLE
unpack = struct.Struct("<qq").unpack


def get(keys: list[int]) -> int:
    total = 0
    with dataset.view() as view:
        products = view.table("products")
        for key in keys:
            row = products.get(key)
            total += row["price"] + row["updated_at"].microsecond
    return total


def sqlite(keys: list[int]) -> int:
    total, query = 0, SELECT + " = ?"
    for key in keys:
        price, updated_at = cursor.execute(query, (key,)).fetchone()
        total += price + updated_at % 1_000_000
    return total


def redis_get(keys: list[int]) -> int:
    total = 0
    for key in keys:
        price, updated_at = unpack(valkey.get(key))
        total += price + updated_at % 1_000_000
    return total


def get_many(keys: list[int]) -> int:
    with dataset.view() as view:
        rows = view.table("products").get_many(set(keys))
        return sum(row["price"] + row["updated_at"].microsecond for row in rows)


def sqlite_many(keys: list[int]) -> int:
    rows = cursor.execute(f"{SELECT} IN ({','.join('?' * len(keys))})", keys)
    return sum(price + updated_at % 1_000_000 for price, updated_at in rows)


def redis_many(keys: list[int]) -> int:
    rows = map(unpack, valkey.mget(set(keys)))
    return sum(price + updated_at % 1_000_000 for price, updated_at in rows)


WORK = {it.__name__: it for it in [get, sqlite, redis_get, get_many, sqlite_many, redis_many]}
all_keys = array("q", Path(keys_file).read_bytes())
for line in sys.stdin:
    name, first, count = line.split()
    starts = range(int(first), int(first) + int(count), REQUEST)
    print(sum(WORK[name](all_keys[at : at + REQUEST].tolist()) for at in starts), flush=True)
