"""What a new meter needs to go on: the last one's saved state, and all that it was told since."""

from __future__ import annotations

from collections import deque

from lpel.wire import messages as m


class MeterLog:
    def __init__(self) -> None:
        self.state: m.MeterRestored | None = None
        self.messages: deque[m.Message] = deque()
        # Of the accounts in the log: how many were answered, and how many of those will be answered again.
        self._answered = self._repeats = 0

    def shorten(self, saved: m.MeterSaved) -> None:
        self.state = m.MeterRestored(saved.state)
        for _ in range(saved.count):
            self._answered -= type(self.messages.popleft()) is m.Accounted

    def replay(self) -> deque[m.Message]:
        self._repeats = self._answered
        return self.messages

    def is_news(self) -> bool:
        """Call for each report. A repeat would pass for the answer to a later question."""
        if self._repeats:
            self._repeats -= 1
            return False
        self._answered += 1
        return True
