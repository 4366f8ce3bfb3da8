import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

from conftest import DEADLINE

APP = """
import os, threading, tablecast

dataset = tablecast.open("shop")
with dataset.view() as view:
    assert view.table("products").get(1)
# The master forks while one of its threads waits.
threading.Thread(target=lambda: [0 for _ in dataset.watch("products")], daemon=True).start()

def app(environ, start_response):
    with dataset.wait_for_version(environ["PATH_INFO"][1:], timeout=60) as view:
        price = view.table("products").get(1)["price"]
    start_response("200 OK", [])
    return [f"{os.getpid()} {price}".encode()]
"""


def test_preforked_workers_follow_the_copy_and_let_go_of_old_files(shop):
    folder = shop.directory.parent
    (folder / "app.py").write_text(APP)
    listener = socket.create_server(("127.0.0.1", 0))

    def ask(version):
        connection = HTTPConnection(*listener.getsockname(), timeout=DEADLINE)
        connection.request("GET", f"/{version}")
        return connection.getresponse().read().decode().split()

    options = [
        "--preload",
        "--workers=2",
        f"--bind=fd://{listener.fileno()}",
        "--no-control-socket",
    ]
    server = subprocess.Popen(
        [sys.executable, "-m", "gunicorn", *options, "app:app"],
        cwd=folder,
        env={**os.environ, "TABLECAST_DIR": str(folder)},
        pass_fds=[listener.fileno()],
    )
    try:
        old = [path.name for path in shop.directory.glob("*.base")]
        with ThreadPoolExecutor() as pool:
            # One worker waits for the change, so it is the other that answers meanwhile.
            waiting = pool.submit(ask, shop.next_version())
            worker, price = ask(shop.dataset.view().version)
            assert price == "19.90"
            shop.set_price("1")
            assert waiting.result()[1] == "1.00"
        assert int(worker) != server.pid

        deadline = time.monotonic() + DEADLINE
        while any(name in Path(f"/proc/{worker}/maps").read_text() for name in old):
            assert time.monotonic() < deadline
            time.sleep(0.01)
    finally:
        server.terminate()
        server.wait(DEADLINE)
        listener.close()


def test_a_watch_that_came_through_a_fork_says_so(shop):
    process = shop.start("""
        import os
        watch = dataset.watch("products")
        if os.fork() == 0:
            list(watch)
        os.wait()
        print(watch.next(timeout=0))
    """)
    output, errors = process.communicate(timeout=DEADLINE)
    assert output == "None\n"
    assert "ClosedError: a watch ends at a fork" in errors
