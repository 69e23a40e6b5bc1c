"""A scripted model on loopback, which real agent programs use as their API.

    def script(prompt):
        if "Level 2" in prompt:
            return [WriteStep(workspace / "a.txt", "hello\\n"), "quest_level complete"]
        return [HttpErrorStep(429)]

    with ModelServer(script) as model:
        ...  # point the agents at model.url, as the `agents` fixture does
        assert model.billed_tokens == reported_tokens

A script maps the latest prompt to the steps of that turn, one step per model call. A string is a shell command.
After the last step the model responds "Done.", which ends the turn. The index of the next step is derived from the
conversation, so any number of agents can share a server. The script is called for every request, and must return
the same steps for the same prompt.
"""

import json
from dataclasses import dataclass

from tests.support.loopback_server import LoopbackServer, QuietRequestHandler
from tests.support.model_api_formats import (
    TOKENS_PER_CALL,
    HttpErrorStep,
    ReadStep,
    ShellStep,
    TextStep,
    ToolStep,
    WriteStep,
    make_usage_limit_step,
    parse_model_request,
)

__all__ = [
    "TOKENS_PER_CALL",
    "HttpErrorStep",
    "ModelServer",
    "ReadStep",
    "ShellStep",
    "TextStep",
    "ToolStep",
    "WriteStep",
    "make_usage_limit_step",
]

# A title request accepts any text, and Gemini's model router requires these keys.
AUXILIARY_RESPONSE = TextStep('{"complexity_reasoning": "simple", "complexity_score": 1, "model_choice": "flash"}')


@dataclass(frozen=True)
class RecordedModelCall:
    api: str  # "anthropic", "responses", "chat" or "gemini"
    model: str
    prompts: list[str]  # of the whole conversation, oldest first
    results: list[str]  # tool results since the latest prompt
    is_auxiliary: bool  # not part of a turn, such as a title request; the script is not called for it
    tokens: int  # billed; 0 for an error response
    body: str


class ModelServer(LoopbackServer):
    def __init__(self, script=lambda prompt: []):
        super().__init__(_ModelRequestHandler)
        self.script = script
        self.calls = []
        self.headers = []  # of every request, as text
        self.queued_responses = []  # (status, body) pairs, which take precedence over the script
        self.retry_after = None  # the Retry-After header of every response

    @property
    def billed_tokens(self):
        return sum(call.tokens for call in self.calls)

    @property
    def last_call(self):
        """The latest call that was part of a turn."""
        return next(call for call in reversed(self.calls) if not call.is_auxiliary)

    def create_step(self, prompt, step_index):
        steps = list(self.script(prompt))
        step = steps[step_index] if step_index < len(steps) else TextStep("Done.")
        return ShellStep(step) if isinstance(step, str) else step


class _ModelRequestHandler(QuietRequestHandler):
    def do_POST(self):  # noqa: N802
        server, body = self.server, self.read_body().decode()
        server.headers.append(str(self.headers))
        if server.queued_responses:
            status, text = server.queued_responses.pop(0)
            self._send_reply(status, "application/json", text)
            return
        request = parse_model_request(self.path, json.loads(body))
        if request is None:
            self.send_error(404)
            return
        prompts, results = _split_history(request)
        step = AUXILIARY_RESPONSE if request.is_auxiliary else server.create_step(prompts[-1], len(results))
        is_error = isinstance(step, HttpErrorStep)
        tokens = 0 if is_error else TOKENS_PER_CALL
        call = RecordedModelCall(request.api, request.model, prompts, results, request.is_auxiliary, tokens, body)
        server.calls.append(call)
        if is_error:
            self._send_reply(step.status, "application/json", json.dumps(step.build_body()), step.headers)
        else:
            self._send_reply(200, *request.build_response(step))

    def _send_reply(self, status, content_type, text, headers=None):
        retry_header = {"Retry-After": self.server.retry_after} if self.server.retry_after else {}
        self.send_text(status, text, {"Content-Type": content_type, **retry_header, **(headers or {})})


def _split_history(request):
    """Return all the prompts of `request`, and the tool results that follow the last one."""
    prompts, results = [], []
    for kind, text in request.iter_history():
        if kind == "result":
            results.append(text)
        elif not text.lstrip().startswith("<"):  # agents wrap the context that they inject in tags
            prompts.append(text)
            results = []
    return prompts, results
