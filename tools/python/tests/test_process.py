"""Signals, the GIL and forks. Each script has a process of its own."""

import pytest
from conftest import python

# Each call is far longer than the wait before its interrupt.
PRELUDE = """
import glob, os, signal, threading, time
import numpy as np
import cer

def interrupt(call, has_begun=lambda: True):
    # This thread can only get on while the call has released the GIL.
    def press(start=time.process_time()):
        while time.process_time() < start + 0.2 or not has_begun():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press, daemon=True).start()
    try:
        call()
    except KeyboardInterrupt:
        pass
    else:
        raise AssertionError("the call was not interrupted")
    # The work itself ends too: soon the process is idle.
    while True:
        before = time.process_time()
        time.sleep(0.1)
        if time.process_time() < before + 0.005:
            return
"""
LONG_CALLS = {
    "compile": """
source = "input x: secret[64] in 0 .. 1\\nlet y = x\\nfor i in 0 .. 20000 { y = sin(y + rotate(y, i)) }\\noutput z = y"
interrupt(lambda: cer.Program.from_source(source).compile(calibrate={"x": np.full((20000, 64), 0.5)}))
cer.Program.from_file("shop.cer").compile()
""",
    "keygen": """
context = cer.Context(2**16, 0, 1, rotations=range(1, 400))
# A file that is being written has no name yet.
is_writing = lambda: any(os.getcwd() in os.path.realpath(file) for file in glob.glob("/proc/self/fd/*"))
interrupt(lambda: context.keygen("keys"), is_writing)
assert os.listdir() == ["shop.cer"]
""",
    "run": """
source = "input x: secret in 0 .. 1\\ninput p: public in 0 .. 1\\noutput y = bootstrap(x * p)"
bundle = cer.Program.from_source(source).compile(insecure_test_ring=True)
keys = bundle.client.keygen()
server, query = cer.Server(bundle, keys.eval), bundle.client.encrypt(keys.public, x=0.5)
before = server.run(query, p=1).to_bytes()
interrupt(lambda: server.run(query, p=np.zeros(5000)))
assert server.run(query, p=1).to_bytes() == before
""",
    "rotate": """
context = cer.Context(2**14, 1, 1, rotations=[1])
keys = context.keygen()
evaluator, x = cer.Evaluator(context, keys.eval), context.encrypt(keys.public, [0, 1])
interrupt(lambda: evaluator.rotate(x, -1))
assert abs(context.decrypt(keys.secret, evaluator.rotate(x, 1))[0] - 1) < 1e-5
""",
}


@pytest.mark.parametrize("call", LONG_CALLS)
def test_ctrl_c_ends_a_long_call_and_harms_nothing(call):
    assert python("-c", PRELUDE + LONG_CALLS[call]).stderr == ""


def test_no_signal_handler_is_installed():
    script = """
from pathlib import Path
import signal

def handled():
    # A library's first thread makes glibc take a real-time signal for itself.
    masks = [line.split() for line in Path("/proc/self/status").read_text().splitlines()]
    return [int(words[1], 16) % 2**31 for words in masks if words[0] in ("SigCgt:", "SigIgn:")]

before = handled()
import cer
cer.Program.from_file("shop.cer").compile().client.keygen()
assert handled() == before
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("Python's own")
"""
    assert python("-c", script).stdout == "Python's own\n"


def test_a_forked_child_starts_threads_of_its_own():
    script = """
import os
import cer

bundle = cer.Program.from_file("shop.cer").compile()
keys = bundle.client.keygen()
server = cer.Server(bundle, keys.eval)
if os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
query = bundle.client.encrypt(keys.public, price=[1, 2, 4], amount=[3, 0, 5])
result = cer.Server(bundle, keys.eval).run(query, discount=0)
print(bundle.client.decrypt(keys.secret, result)["total"].round())
try:
    server.run(query, discount=0)
except cer.Error as error:
    print(error)
"""
    assert python("-c", script).stdout.startswith("23.0\nthis server was made before a fork")
