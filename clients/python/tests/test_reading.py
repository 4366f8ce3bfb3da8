"""What is particular to Python. The conformance cases cover the rest."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest

import tablecast
from tablecast import testing

KETTLE = {"id": 1, "title": "Kettle", "price": Decimal("19.90"), "tags": ["steel", "red"]}
NOON = datetime(2024, 2, 29, 12)


@pytest.fixture
def keyed_by(tmp_path):
    def table(sql_type, value):
        fixture = tmp_path / "t.yaml"
        fixture.write_text(
            f"tables: [{{name: t, columns: 'id {sql_type} PRIMARY KEY', rows: \"id\\n{value}\"}}]"
        )
        return testing.build(fixture, tmp_path / "t").view().table("t")

    return table


def test_a_row_keeps_its_view_alive(shop, monkeypatch):
    monkeypatch.setenv("TABLECAST_DIR", str(shop.directory.parent))
    row = tablecast.open("shop").view().table("products").get(1)
    shop.set_price("1")
    assert str(row["price"]) == "19.90"


def test_a_row_is_a_mapping(shop):
    @dataclass
    class Product:
        id: int
        title: str
        price: Decimal
        tags: list

    products = shop.dataset.view().table("products")
    row = products.get(1)
    assert isinstance(row, Mapping)
    assert dict(row) == row.to_dict() == row == KETTLE
    assert row == products.get(1) != products.get(2)
    assert Product(**row).tags == ["steel", "red"]
    assert list(row.items()) == list(KETTLE.items())
    assert list(row.values()) == list(KETTLE.values())
    assert (len(row), "id" in row, "ID" in row, 1 in row) == (4, True, False, False)
    assert (row.get("title"), row.get("absent"), row.get("absent", 7)) == ("Kettle", None, 7)
    assert repr(products.get(2)) == '<Row id="2" title=None price="5.00" tags=None>'
    with pytest.raises(KeyError, match='^public.products has no column "cost"; it has id, title'):
        row["cost"]


def test_a_table_describes_itself(shop):
    (products,) = shop.dataset.view().tables()
    assert (products.name, products.key_columns) == ("public.products", ("id",))
    assert products.columns["price"] == "numeric(10,2)"
    assert (len(products), 2 in products, 3 in products) == (2, True, False)
    assert [row["id"] for row in products] == [1, 2]
    assert [row["id"] for row in products.index("by_title").get(None)] == [2]
    with pytest.raises(TypeError, match="put this one in a list"):
        products.get_many("12")


@pytest.mark.parametrize(
    ("sql_type", "text", "key", "value"),
    [
        ("int", "7", enum.IntEnum("Size", {"L": 7}).L, 7),
        ("numeric", "1" + "0" * 30, 10**30, Decimal(10**30)),
        ("numeric(10,2)", "1000", Decimal("1E+3"), Decimal("1000.00")),
        ("bytea", r"\\x01", bytearray(b"\1"), b"\1"),
        ("uuid", UUID(int=5), UUID(int=5), UUID(int=5)),
        ("time", "09:30:01.5", time(9, 30, 1, 500_000), time(9, 30, 1, 500_000)),
        ("timestamp", NOON, NOON, NOON),
        (
            "timestamptz",
            "2024-02-29 10:00Z",
            NOON.replace(tzinfo=timezone(timedelta(hours=2))),
            datetime(2024, 2, 29, 10, tzinfo=timezone.utc),
        ),
    ],
)
def test_keys_and_values_have_pythons_types(keyed_by, sql_type, text, key, value):
    assert repr(keyed_by(sql_type, text).get(key)["id"]) == repr(value)


@pytest.mark.parametrize(
    ("sql_type", "text", "key"),
    [
        ("timestamptz", NOON, NOON),
        ("timestamp", NOON, NOON.replace(tzinfo=timezone.utc)),
        ("date", NOON.date(), NOON),
        ("timestamp", NOON, date(2024, 2, 29)),
        ("time", "09:00", time(9, tzinfo=timezone.utc)),
        ("bigint", "1", 2**64 + 1),
        ("bigint", "1", True),
        ("bigint", "1", [1]),
        ("text", "1", Decimal(1)),
        ("numeric", "1", Decimal("1e999999999")),
    ],
)
def test_a_key_that_would_need_a_guess_is_refused(keyed_by, sql_type, text, key):
    with pytest.raises(tablecast.BadKeyError):
        keyed_by(sql_type, text).get(key)


def test_a_value_beyond_pythons_types_says_how_to_read_it(keyed_by):
    (row,) = keyed_by("date", "12000-01-01")
    with pytest.raises(tablecast.UnrepresentableError, match=r'row\.text\("id"\)'):
        row["id"]
    assert row.text("id") == "12000-01-01"


def test_a_mistake_in_a_fixture_is_named(shop):
    with pytest.raises(tablecast.FixtureError, match="line 2: column price"):
        shop.set_price("cheap")
