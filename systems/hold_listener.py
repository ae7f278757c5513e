"""Run a command where no seccomp listener can be made, as on WSL2 with mirrored networking.

Linux allows one listener among a process's filters, so this takes it, for a call that nobody makes.
"""

import subprocess
import sys

import pyseccomp

rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
rules.add_rule(pyseccomp.NOTIFY, "acct")
rules.load()
sys.exit(subprocess.call(sys.argv[1:]))
