import subprocess
import sys

SCRIPT = """
import signal, sys, threading, time
from lpel.runtime.interrupts import handle_surely

handle_surely(signal.SIGURG, lambda: sys.exit(7))
threading.Timer(0.2, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGURG)).start()
time.sleep(1000)
"""


def test_a_signal_that_goes_to_another_thread_still_wakes_the_main_one():
    assert subprocess.run([sys.executable, "-c", SCRIPT], timeout=60).returncode == 7
