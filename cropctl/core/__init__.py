"""What every layer may use: types, limits, parameter parsing, and the calls to the operating system."""

import os

# The process that ran `import cropctl`. It is noted here, since the other modules may load only after a fork.
FIRST_PROCESS = os.getpid()
