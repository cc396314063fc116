"""The signals that ask a server or a worker to stop."""

import asyncio
import signal


def stop_on_signal() -> asyncio.Event:
    """Return an event that SIGINT, SIGTERM and SIGHUP set. Under `nohup`, SIGHUP stays ignored."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    for number in (signal.SIGINT, signal.SIGTERM, *hang_up):
        loop.add_signal_handler(number, stop.set)
    return stop
