"""Dispatching each request to its handler, and queueing the reply until the loop has committed."""

from collections.abc import Callable
from functools import partial
from typing import Any

from bus.errors import QuestError
from bus.messages import Acknowledgement, Refusal, Reply, ReplySender, Request
from coordinator.runtime.reactor import Reactor, to_quest_error

type HandlerResult = Reply | str | None  # a str is the text of an Acknowledgement; None defers the reply
type RequestHandler = Callable[[ReplySender, Any], HandlerResult]


class RequestRouter:
    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self._handlers: dict[type, RequestHandler] = {}
        self.outbox: list[tuple[ReplySender, Request[Any], Reply]] = []

    def register_handler(self, request_type: type[Request[Any]], handler: RequestHandler) -> None:
        self._handlers[request_type] = handler

    def handle_request(self, send_reply: ReplySender, request: Request[Any]) -> None:
        self.queue_reply(send_reply, request, lambda: self._handlers[type(request)](send_reply, request))

    def queue_reply(self, send_reply: ReplySender, request: Request[Any], respond: Callable[[], HandlerResult]) -> None:
        try:
            reply = respond()
        except Exception as error:  # not even a bug may take the other runs down
            quest_error = to_quest_error(error)
            reply = Refusal(str(quest_error), quest_error.code)
        if reply is not None:
            self.outbox.append((send_reply, request, Acknowledgement(reply) if isinstance(reply, str) else reply))

    def reply_after_work[T](
        self, send_reply: ReplySender, request: Request[Any], work: Callable[[], T], respond: Callable[[T], Reply | str]
    ) -> None:
        """Run `work` on a thread, and then reply with what `respond` makes of its result on the loop."""

        def build_reply(result: T | QuestError) -> Reply | str:
            if isinstance(result, QuestError):
                raise result
            return respond(result)

        self._reactor.run_in_thread(
            work, lambda result: self.queue_reply(send_reply, request, partial(build_reply, result))
        )
