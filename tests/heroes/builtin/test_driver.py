import json
import time

import pytest

from bus.specs import ModelService
from heroes.builtin import driver
from heroes.drivers.base import TurnError
from tests.support.model_server import TOKENS_PER_CALL, HttpErrorStep, TextStep, ToolStep

PROVIDERS = [
    ("google", "", "gemini"),
    ("anthropic", "", "anthropic"),
    ("openai", "/v1", "chat"),
    ("openai-responses", "/v1", "responses"),
    ("openai-compatible", "/v1", "chat"),
]
parametrize_providers = pytest.mark.parametrize(("provider", "path", "api"), PROVIDERS)


def make_read_step(path):
    return ToolStep("repo_reader", {"path": path})


def make_chat_response(message, finish_reason="stop"):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    response = {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}
    return 200, json.dumps(response)


def make_tool_call_response(name, arguments):
    call = {"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return make_chat_response({"tool_calls": [call]}, "tool_calls")


def make_overflow_response(code="context_length_exceeded", error_type="invalid_request_error"):
    return 400, json.dumps({"error": {"code": code, "type": error_type, "message": "no"}})


@parametrize_providers
def test_provider_calls_tools_counts_tokens_and_resumes(builtin, model, provider, path, api):
    builtin.env["KEY"] = "dummy-key"
    builtin.service = ModelService(provider, model.url + path, 0.25, 777, key_variables=("KEY",))
    builtin.write_file("a.txt", "première\n")
    history_path = builtin.base_directory / "conversation.json"
    assert builtin.run_to_completion(make_read_step("a.txt"), history_path=history_path) == ["première"]
    assert builtin.token_counts == [TOKENS_PER_CALL] * 2
    assert (model.last_call.api, model.last_call.model) == (api, "scripted")
    assert "777" in model.last_call.body
    assert "0.25" in model.last_call.body or provider == "anthropic"  # whose API takes no temperature
    assert all("dummy-key" in headers for headers in model.headers)

    builtin.create_driver(history_path=history_path).run_turn("Again.")
    assert model.last_call.prompts == ["Go.", "Again."]
    assert "dummy-key" not in history_path.read_text()


@parametrize_providers
def test_keyless_url_receives_no_credentials_from_environment(builtin, model, monkeypatch, provider, path, api):
    secrets = dict.fromkeys(("OPENAI_API_KEY", "OPENAI_ORG_ID", "GOOGLE_API_KEY", "GEMINI_API_KEY"), "hush")
    secrets |= dict.fromkeys(("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "hush")
    secrets |= dict.fromkeys(("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"), "X-Mine: hush")
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    builtin.env |= secrets
    builtin.service = ModelService(provider, model.url + path)
    builtin.run_to_completion()
    assert model.last_call.api == api
    assert "hush" not in "".join(model.headers)


@parametrize_providers
def test_rejected_key_fails_turn_without_retry(builtin, model, provider, path, api):
    builtin.service = ModelService(provider, model.url + path)
    with pytest.raises(TurnError, match=r"had its key refused.*: invalid API key$") as raised:
        builtin.run_to_completion(HttpErrorStep(401))
    assert raised.value.kind == "authentication"
    assert len(model.calls) == 1


@parametrize_providers
def test_rate_limit_is_retried_and_reported(builtin, model, provider, path, api):
    builtin.service = ModelService(provider, model.url + path)
    model.queued_responses += [(429, json.dumps(HttpErrorStep(429).build_body()))] * 2
    builtin.run_to_completion(TextStep("At last."))
    assert len(builtin.error_messages) == 2
    assert "has hit a rate limit: too many requests (retrying in 0 s)" in builtin.error_messages[0]
    assert builtin.token_counts == [TOKENS_PER_CALL]


@pytest.mark.parametrize(
    ("status", "retry_after", "call_count", "kind", "cause"),
    [
        (429, "0", 7, "rate_limit", "has hit a rate limit"),
        (429, "86400", 1, "rate_limit", "has hit a rate limit"),
        (500, "0", 3, "provider_unavailable", "got an error from its model's server: scripted failure"),
        (503, "0", 3, "provider_unavailable", "got an error from its model's server: scripted failure"),
        (404, None, 1, "model_unavailable", "cannot use the model"),
        (400, None, 1, "agent_error", "got an error from its model's server: scripted failure"),
    ],
)
def test_http_error_is_classified_after_bounded_retries(builtin, model, status, retry_after, call_count, kind, cause):
    model.retry_after, start_time = retry_after, time.time()
    with pytest.raises(TurnError, match=cause) as raised:
        builtin.run_to_completion(HttpErrorStep(status))
    assert (len(model.calls), raised.value.kind) == (call_count, kind)
    if retry_after is None:
        assert raised.value.retry_at is None
    else:
        assert start_time <= raised.value.retry_at - int(retry_after) <= time.time()


def test_unreachable_server_is_named_in_error(builtin, model):
    model.shutdown()
    model.server_close()
    with pytest.raises(TurnError, match=f"at {model.url}/v1. cannot reach its model's server") as raised:
        builtin.run_to_completion()
    assert raised.value.kind == "provider_unavailable"


def test_non_model_response_fails_turn(builtin, model):
    model.queued_responses += [(200, "<html>Welcome</html>")] * 3
    with pytest.raises(TurnError, match="got a response that it cannot use") as raised:
        builtin.run_to_completion()
    assert raised.value.kind == "agent_error"


@pytest.mark.parametrize(
    ("name", "arguments", "expected_text"),
    [
        ("repo_reader", '{"path": "a.t', "Invalid JSON"),
        ("repo_reader", '{"line": "soon"}', "valid integer"),
        ("bash", "{}", "repo_reader"),
    ],
)
def test_malformed_tool_call_is_explained_to_model(builtin, model, name, arguments, expected_text):
    model.queued_responses.append(make_tool_call_response(name, arguments))
    assert expected_text in builtin.run_to_completion()[0]


def test_repeated_malformed_calls_fail_turn(builtin, model):
    with pytest.raises(TurnError, match="kept making malformed tool calls") as raised:
        builtin.run_to_completion(*[ToolStep("shell", {})] * 50)
    assert raised.value.kind == "agent_error"
    assert builtin.token_counts == [TOKENS_PER_CALL] * 4


def test_empty_response_ends_turn(builtin, model):
    model.queued_responses.append(make_chat_response({"content": ""}))
    builtin.create_driver().run_turn("Go.")
    assert len(model.headers) == 1


def test_tool_call_loop_is_warned_then_fails_only_that_turn(builtin, model):
    model.script = lambda prompt: [make_read_step("a"), make_read_step("b")] * 50 if prompt == "Go." else []
    agent_driver = builtin.create_driver()
    with pytest.raises(TurnError, match="is in a loop, repeating its calls of repo_reader") as raised:
        agent_driver.run_turn("Go.")
    assert raised.value.kind == "agent_error"
    assert ["already made" in result for result in model.last_call.results] == [False] * 3 + [True] * 4
    agent_driver.run_turn("Again.")
    assert model.last_call.prompts == ["Go.", "Again."]


def test_repeat_after_each_new_call_is_not_a_loop(builtin):
    steps = [step for n in range(8) for step in (make_read_step(f"file-{n}"), make_read_step("."))]
    assert not any("already made" in result for result in builtin.run_to_completion(*steps))


def test_model_calls_per_turn_are_limited(builtin, model, monkeypatch):
    monkeypatch.setattr(driver, "_MAX_MODEL_CALLS", 3)
    with pytest.raises(TurnError, match="called its model too often in one turn") as raised:
        builtin.run_to_completion(*(make_read_step(str(n)) for n in range(9)))
    assert raised.value.kind == "agent_error"
    assert len(model.calls) == 3


@pytest.mark.parametrize(
    "response", [make_overflow_response(), make_overflow_response(400, "exceed_context_size_error")]
)
def test_context_overflow_keeps_first_and_last_prompts(builtin, model, response):
    agent_driver = builtin.create_driver()
    for prompt in ("First.", "Second.", "Third.", "Fourth."):
        agent_driver.run_turn(prompt)
    model.queued_responses.append(response)
    agent_driver.run_turn("Last.")
    assert model.last_call.prompts == ["First.", "Fourth.", "Last."]


def test_oversized_prompt_fails_turn_and_is_dropped(builtin, model):
    model.queued_responses.append(make_overflow_response())
    agent_driver = builtin.create_driver()
    with pytest.raises(TurnError, match="has a prompt too long for its model") as raised:
        agent_driver.run_turn("Long.")
    assert raised.value.kind == "context_overflow"
    agent_driver.run_turn("Short.")
    assert model.last_call.prompts == ["Short."]


def test_corrupt_history_starts_new_conversation(builtin, model):
    history_path = builtin.base_directory / "conversation.json"
    builtin.run_to_completion(history_path=history_path)
    history_path.write_text('[{"parts": ')
    builtin.create_driver(history_path=history_path).run_turn("Again.")
    assert model.last_call.prompts == ["Again."]


def test_exhausted_quota_fails_turn_without_retry(builtin, model):
    error = {"code": "insufficient_quota", "type": "insufficient_quota", "message": "no credit"}
    model.queued_responses.append((429, json.dumps({"error": error})))
    with pytest.raises(TurnError, match="has used up its quota: no credit") as raised:
        builtin.run_to_completion()
    assert (raised.value.kind, len(model.headers)) == ("billing", 1)
