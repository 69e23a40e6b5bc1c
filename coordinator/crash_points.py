"""Named points at which a test can have the coordinator killed, since no outside signal could be timed to them."""

import os
import signal

_DIRECTORY = os.environ.get("QUEST_CRASH_POINTS")


def trigger_crash_point(name: str) -> None:
    """Kill this process if $QUEST_CRASH_POINTS holds a file called `name`. The file is removed, so it fires once."""
    if _DIRECTORY:
        try:
            os.unlink(os.path.join(_DIRECTORY, name))
        except FileNotFoundError:
            return
        os.kill(os.getpid(), signal.SIGKILL)
