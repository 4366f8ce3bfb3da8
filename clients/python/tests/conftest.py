import subprocess
import sys
import textwrap

import pytest

from tablecast import testing

DEADLINE = 60

SHOP = """
tables:
  - name: products
    columns: id bigint PRIMARY KEY, title text, price numeric(10, 2), tags text[]
    indexes: [{{name: by_title, columns: [title]}}]
    rows: |
      id | title  | price   | tags
      1  | Kettle | {price} | {{steel, red}}
      2  |        | 5       |
"""


class Shop:
    """A copy whose kettle can change its price."""

    def __init__(self, folder):
        self.fixture, self.directory = folder / "shop.yaml", folder / "shop"
        self.dataset = self.set_price("19.90")

    def set_price(self, price):
        self.fixture.write_text(SHOP.format(price=price))
        return testing.build(self.fixture, self.directory)

    def next_version(self):
        with self.dataset.view() as view:
            return view.version[:-1] + "1"

    def start(self, script):
        """Runs a script in an interpreter of its own, with the copy open as `dataset`."""
        head = f"import tablecast\ndataset = tablecast.open({str(self.directory)!r})\n"
        command = [sys.executable, "-u", "-c", head + textwrap.dedent(script)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)
