"""Another name for `debugexec.debug_executor`."""

import sys

from debugexec import debug_executor

sys.modules[__name__] = debug_executor
