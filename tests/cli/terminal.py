"""Types at a command on a pseudo-terminal, a text at each prompt, and prints what it showed.

Usage: terminal.py TEXT... -- COMMAND...
"""

import os
import pty
import signal
import sys
import termios
import time

signal.alarm(120)
parting = sys.argv.index("--")
child, terminal = pty.fork()
if child == 0:
    os.execve(sys.argv[parting + 1], sys.argv[parting + 1 :], {"TERM": "xterm", "LC_ALL": "C"})

shown = b""
for number, text in enumerate(sys.argv[1:parting]):
    while shown.count(b"\n> ") <= number:
        shown += os.read(terminal, 4096)
    # Until the editor has the terminal, Ctrl-C and Ctrl-D are not keys.
    while termios.tcgetattr(terminal)[3] & termios.ICANON:
        time.sleep(0.01)
    os.write(terminal, os.fsencode(text))
try:
    while more := os.read(terminal, 4096):
        shown += more
except OSError:
    pass  # The command has ended.
sys.stdout.buffer.write(shown)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
