"""Sends a signal to the real command in the middle of a query that would never end."""

import signal
import subprocess
import sys

# Says when the long statement is about to start, so that the test need not guess.
ANNOUNCING = """
import signal, sys, time
from rocky_engine.cli.main import main
from rocky_engine.adapters.duckdb.session import DuckDBSession

execute = DuckDBSession.execute

def announce(session, sql):
    if "1000000000000000" in sql:
        sys.stderr.write("<building>\\n")
        if {own_signal}:
            time.sleep(0.2)  # for the main thread to fall asleep
            signal.raise_signal({own_signal})
    return execute(session, sql)

DuckDBSession.execute = announce
main()
"""
ENDLESS = "SELECT max(hash(i)) AS id FROM range(1000000000000000) t(i)"


def interrupt(shop, *arguments, number=signal.SIGINT, to_worker=False):
    """With `to_worker`, the signal lands on the query's thread, and so wakes no other."""
    script = ANNOUNCING.format(own_signal=int(number) if to_worker else 0)
    with subprocess.Popen(
        [sys.executable, "-c", script, *arguments],
        cwd=shop.root,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run that was started in the background would pass on its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            # Another thread may be in the middle of a line.
            assert any("<building>" in line for line in process.stderr)
            if not to_worker:
                process.send_signal(number)
            stdout, stderr = process.communicate(timeout=30)  # the query would take weeks
        finally:
            process.kill()

    assert process.returncode == 130, stderr
    assert "Traceback" not in stderr
    return stdout
