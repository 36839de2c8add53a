"""The connection timeouts that uvicorn lacks: for request headers, writes and shutdown."""

import asyncio
from typing import override

from uvicorn.protocols.http.h11_impl import H11Protocol

from convsearch_env.retrieval import protocol

_SHUTDOWN_GRACE_SECONDS = 2.0


class TimeoutProtocol(H11Protocol):
    """Aborts a stalled connection. Closing it would wait for the client to read the buffer."""

    _header_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Any unsent byte then calls `pause_writing`, and so starts the write timer.
        transport.set_write_buffer_limits(high=0)
        self._restart_header_timer()

    @override
    def on_response_complete(self) -> None:
        self._restart_header_timer()
        super().on_response_complete()

    @override
    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self.loop.call_later(protocol.CLIENT_TIMEOUT_SECONDS, self._abort)

    @override
    def resume_writing(self) -> None:
        super().resume_writing()
        _cancel_timer(self._write_timer)

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        _cancel_timer(self._header_timer)
        _cancel_timer(self._write_timer)
        super().connection_lost(exc)

    @override
    def shutdown(self) -> None:
        self.loop.call_later(_SHUTDOWN_GRACE_SECONDS, self._abort)
        super().shutdown()

    def _restart_header_timer(self) -> None:
        _cancel_timer(self._header_timer)
        self._header_timer = self.loop.call_later(
            protocol.CLIENT_TIMEOUT_SECONDS, self._abort_if_idle
        )

    def _abort_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self._abort()

    def _abort(self) -> None:
        if self in self.connections:
            self.transport.abort()


def _cancel_timer(timer: asyncio.TimerHandle | None) -> None:
    if timer is not None:
        timer.cancel()
