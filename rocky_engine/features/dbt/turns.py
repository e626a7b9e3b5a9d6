"""Keeps a write that we cannot follow from falling between a probe and its build."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Condition


class Turns:
    """Nodes whose writes are known work side by side. Any other works alone."""

    def __init__(self, after_alone: Callable[[], None]) -> None:
        """`after_alone` is called before anyone else may go on."""
        self._after_alone = after_alone
        self._changed = Condition()
        self._sharing = self._waiting_to_be_alone = 0
        self._is_taken = False

    @contextmanager
    def turn(self, *, alone: bool) -> Iterator[Callable[[], None]]:
        """Yield a function by which a shared turn becomes one alone, after a wait."""
        is_alone = False

        def be_alone() -> None:
            nonlocal is_alone
            if not is_alone:
                with self._changed:
                    self._sharing -= 1
                    self._waiting_to_be_alone += 1
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: not (self._sharing or self._is_taken))
                    self._waiting_to_be_alone -= 1
                    self._is_taken = is_alone = True

        with self._changed:
            self._changed.wait_for(lambda: not (self._is_taken or self._waiting_to_be_alone))
            self._sharing += 1
        try:
            if alone:
                be_alone()
            yield be_alone
        finally:
            with self._changed:
                if is_alone:
                    self._after_alone()
                    self._is_taken = False
                else:
                    self._sharing -= 1
                self._changed.notify_all()
