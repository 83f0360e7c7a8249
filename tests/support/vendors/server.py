"""One loopback server for all three protocols, which answers only what a vendor would."""

from contextlib import asynccontextmanager

from support.provider import Refusal, providing
from support.vendors import judges, streams

_PROTOCOLS = {
    "/v1/messages": (judges.judge_messages, streams.messages_stream),
    "/v1/chat/completions": (judges.judge_chat, streams.chat_stream),
    "/v1/responses": (judges.judge_responses, streams.responses_stream),
}


@asynccontextmanager
async def vendor(*answers):
    """Each answer is text, a `Call`, or a list of raw events. `.refusals` says what was refused."""
    left, refusals = list(answers), []

    def respond(received):
        judge, stream = _PROTOCOLS[received.target]
        try:
            judge(received.body, received.headers)
        except judges.Refused as refused:
            refusals.append(str(refused))
            return Refusal(refused.status, {"error": {"message": str(refused)}})
        answer = left.pop(0)
        return answer if isinstance(answer, list) else stream(received.body, answer)

    async with providing(respond=respond) as provider:
        provider.refusals = refusals
        yield provider
