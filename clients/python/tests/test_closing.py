import threading
import time
from datetime import datetime, tzinfo
from decimal import Decimal
from pathlib import Path

import pytest
from conftest import DEADLINE

import tablecast


def bases_in_use(shop):
    lines = Path("/proc/self/maps").read_text().splitlines()
    paths = (line.split(maxsplit=5)[-1].removesuffix(" (deleted)") for line in lines)
    return {path for path in paths if path.startswith(str(shop.directory)) and ".base" in path}


def test_closing_unmaps_the_files_while_rows_and_iterators_remain(shop):
    with shop.dataset.view() as view:
        table = view.table("products")
        row, index = table.get(1), table.index("by_title")
        rows, tags = index.scan(), row["tags"]
        next(rows)
        old = bases_in_use(shop)
        assert old
    shop.set_price("1")
    deadline = time.monotonic() + DEADLINE
    while bases_in_use(shop) & old:
        assert time.monotonic() < deadline
        time.sleep(0.01)

    for use in [row.to_dict, rows.__next__, index.scan, table.scan, view.tables, row.__len__]:
        with pytest.raises(tablecast.ClosedError):
            use()
    assert (view.closed, repr(view), repr(row)) == (True, "<closed View>", "<closed Row>")
    assert tags == ["steel", "red"]


def test_a_view_that_is_closed_in_the_middle_of_a_call_crashes_nothing(shop):
    view = shop.dataset.view()

    class Closing(tzinfo):
        def utcoffset(self, _):
            view.close()
            shop.set_price("1").view()
            shop.dataset.view()

    with pytest.raises(tablecast.BadKeyError, match="public.products"):
        view.table("products").get(datetime(2024, 1, 1, tzinfo=Closing()))


def test_an_update_is_open_until_the_next_is_asked_for(shop):
    with shop.dataset.watch("products") as watch:
        shop.set_price("1")
        update = next(watch)
        (change,) = update.changes()
        view = update.view()
        assert (change.table, change.key) == ("public.products", (1,))
        assert (change.old["price"], change.new["price"]) == (Decimal("19.90"), 1)
        assert watch.next(timeout=0) is None
        with pytest.raises(tablecast.ClosedError):
            change.new  # noqa: B018
        assert view.table("products").get(1)["price"] == 1
    with pytest.raises(tablecast.ClosedError):
        watch.next(timeout=0)


def test_closing_a_watch_ends_the_loop_of_another_thread(shop):
    watch, seen = shop.dataset.watch("products"), threading.Event()
    thread = threading.Thread(target=lambda: [seen.set() for _ in watch], daemon=True)
    thread.start()
    shop.set_price("1")
    assert seen.wait(DEADLINE)
    watch.close()
    thread.join(DEADLINE)
    assert not thread.is_alive()
