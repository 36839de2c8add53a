"""Makes Ctrl-C end a command, wherever it lands."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_SECONDS_TO_LEAVE_A_CALLBACK = 0.01


@contextmanager
def dependable_interrupts() -> Iterator[None]:
    """Ctrl-C comes out as `KeyboardInterrupt`, also where a library drops or replaces that."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    was_pressed, usual_hook = False, sys.unraisablehook

    def interrupt(*_: object) -> None:
        nonlocal was_pressed
        was_pressed = True
        raise KeyboardInterrupt

    def interrupt_again(dropped: sys.UnraisableHookArgs) -> None:
        """No exception can leave a callback from C, and numba's compiler makes many."""
        if dropped.exc_type is not KeyboardInterrupt:
            usual_hook(dropped)
            return
        timer = threading.Timer(_SECONDS_TO_LEAVE_A_CALLBACK, _thread.interrupt_main)
        undo.callback(timer.cancel)
        timer.start()

    with ExitStack() as undo:
        undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, interrupt))
        undo.callback(setattr, sys, "unraisablehook", usual_hook)
        sys.unraisablehook = interrupt_again
        try:
            yield
        except Exception as error:
            # An extension module whose import is interrupted raises ImportError, for one.
            if was_pressed:
                raise KeyboardInterrupt from error
            raise
