import signal
from pathlib import Path
from time import monotonic, sleep

import pytest
from conftest import DEADLINE

import tablecast

WAITS = ["dataset.wait_for_version({version!r}, None)", "next(dataset.watch('products'))"]


def await_sleep(process):
    """Waits until the process has printed a line, and then sleeps in the kernel."""
    process.stdout.readline()
    deadline = monotonic() + DEADLINE
    while Path(f"/proc/{process.pid}/stat").read_text().rpartition(") ")[2][0] != "S":
        assert monotonic() < deadline
        sleep(0.001)


def finish(process):
    try:
        return process.communicate(timeout=DEADLINE)
    finally:
        process.kill()


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait(shop, wait):
    process = shop.start(f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            print()
            {wait.format(version=shop.next_version())}
        except KeyboardInterrupt:
            print("interrupted")
    """)
    await_sleep(process)
    process.send_signal(signal.SIGINT)
    assert finish(process) == ("interrupted\n", "")


@pytest.mark.parametrize("wait", WAITS)
def test_other_threads_run_during_a_wait_and_the_process_can_end(shop, wait):
    # With switching off, `start` returns only once the new thread gives up the GIL.
    process = shop.start(f"""
        import sys, threading
        sys.setswitchinterval(1000)
        thread = threading.Thread(target=lambda: {wait.format(version=shop.next_version())})
        thread.daemon = True
        thread.start()
        print(thread.is_alive())
    """)
    assert (*finish(process), process.returncode) == ("True\n", "", 0)


def test_a_wait_takes_its_arguments_as_python_programs_have_them(shop):
    assert shop.dataset.wait_for_lsn(0x16B3748, timeout=float("inf")).version
    with pytest.raises(TimeoutError, match="within -1 s"):
        shop.dataset.wait_for_version(shop.next_version(), timeout=-1)
    with pytest.raises(ValueError, match="is not a version"):
        shop.dataset.wait_for_version("yesterday", 1)
    with pytest.raises(ValueError, match="is not an LSN"):
        shop.dataset.wait_for_lsn("yesterday", 1)
    with pytest.raises(ValueError, match="NaN"):
        shop.dataset.wait_for_lsn(1, float("nan"))
    with pytest.raises(tablecast.NotReadyError):
        tablecast.open(shop.directory.parent)
