"""The model, the key and the tools that the built-in agent gets from config.json and policy.json."""

import sys

import pytest

from bus.model_providers import PROVIDERS, find_api_key
from bus.wire import encode_json
from questlines.definitions.heroes import load_hero
from questlines.definitions.party_resolution import compile_quest
from questlines.settings.config import load_settings

USER_URL, PROJECT_URL = "http://mine.invalid/v1", "http://theirs.invalid/v1"
GEMINI = {"provider": "google", "name": "gemini/gemini-2.5-flash-lite", "temperature": 0.1}


@pytest.fixture(autouse=True)
def clear_api_keys(monkeypatch):
    for vendor in PROVIDERS.values():
        for name in vendor.key_variables:
            monkeypatch.delenv(name, raising=False)


def resolve_builtin(project, hero="developer"):
    return load_settings(project).resolve_agent("builtin", hero=hero)


def get_tool_approvals(project, hero):
    return {grant.tool: grant.requires_approval for grant in resolve_builtin(project, hero).tool_config.grants}


@pytest.mark.parametrize(
    ("model", "provider", "name"),
    [
        (GEMINI, "google", "gemini-2.5-flash-lite"),
        ({"provider": " Gemini ", "name": "m"}, "google", "m"),
        ({"name": "anthropic/m"}, "anthropic", "m"),
        ({"name": "openai/m"}, "openai", "m"),
        ({"name": "anthropic/m", "base_url": USER_URL}, "openai-compatible", "anthropic/m"),
        ({"provider": "openai", "name": "openai/m", "base_url": USER_URL}, "openai", "openai/m"),
    ],
)
def test_model_name_and_provider_are_resolved(project, write_file, model, provider, name):
    write_file("config.json", {"model": model})
    assert (resolve_builtin(project).service.provider, resolve_builtin(project).model) == (provider, name)


def test_hero_can_override_model(project, write_file):
    roles = {"Ads_Manager": {"name": "m"}, "tester": {"provider": "anthropic", "name": "c"}}
    write_file("config.json", {"model": GEMINI | {"base_url": USER_URL}}, user=True)
    write_file("config.json", {"default_agent": "builtin", "agent_models": roles})
    write_file("heroes/own.json", {"model": "gemini/o"})
    agents = [load_hero(project, name, search_path="").agent for name in ("ads-manager", "tester", "own")]
    assert [
        (agent.model, agent.service.provider, agent.service.base_url, agent.service.temperature) for agent in agents
    ] == [("m", "google", USER_URL, 0.1), ("c", "anthropic", None, 0.1), ("o", "google", USER_URL, 0.1)]


OPENAI = {"provider": "openai", "name": "m"}
OPENAI_WITH_KEY = OPENAI | {"api_key": "saved"}


@pytest.mark.parametrize(
    ("user_config", "project_config", "key"),
    [
        ({}, {"model": OPENAI}, "ambient"),
        ({"model": OPENAI_WITH_KEY}, {"model": {"name": "other"}}, "saved"),
        ({"model": OPENAI_WITH_KEY}, {"agent_models": {"developer": {"name": "other"}}}, "saved"),
        ({"agent_models": {"Developer": OPENAI_WITH_KEY}}, {}, "saved"),
        ({"model": OPENAI | {"base_url": USER_URL}}, {"model": {"base_url": f"{USER_URL}/"}}, "ambient"),
        ({"model": {"name": "m", "base_url": USER_URL, "api_key_env": "MY_KEY"}}, {}, "named"),
        ({"model": {"name": "m", "base_url": USER_URL}}, {}, None),
        ({}, {"model": OPENAI | {"base_url": PROJECT_URL}}, None),
        ({"model": OPENAI_WITH_KEY}, {"model": {"base_url": PROJECT_URL}}, None),
        ({"model": OPENAI_WITH_KEY}, {"agent_models": {"developer": {"base_url": PROJECT_URL}}}, None),
        ({"agent_models": {"developer": OPENAI_WITH_KEY}}, {"model": OPENAI | {"base_url": PROJECT_URL}}, None),
        ({"model": OPENAI_WITH_KEY}, {"model": {"name": "anthropic/m"}}, None),
        ({"model": {"name": "m", "base_url": USER_URL}}, {"model": OPENAI | {"base_url": USER_URL}}, None),
        ({"model": OPENAI_WITH_KEY | {"base_url": USER_URL}}, {"model": {"provider": "google", "name": "m"}}, None),
    ],
)
def test_api_key_is_sent_only_to_user_endpoint(project, write_file, user_config, project_config, key):
    write_file("config.json", user_config, user=True)
    write_file("config.json", project_config)
    agent = resolve_builtin(project)
    assert find_api_key(agent.service, {"OPENAI_API_KEY": "ambient\n", "MY_KEY": "named"}) == key
    assert b"saved" not in encode_json(agent)
    assert "saved" not in repr(load_settings(project))


@pytest.mark.parametrize(
    ("model", "expected_text"),
    [
        ({"api_key": "s3cret"}, "A project cannot choose a key"),
        ({"api_key_env": "s3cret"}, "A project cannot choose a key"),
        ({"base_url": "localhost:8080"}, "This is not an HTTP URL"),
        ({"base_url": "http://localhost:port"}, "This is not an HTTP URL"),
        ({"base_url": "http://me:s3cret@mine.invalid"}, "cannot contain credentials"),
        ({"provider": "antropic"}, "Did you mean 'anthropic'?"),
    ],
)
def test_invalid_model_is_rejected(project, write_file, get_problems, model, expected_text):
    write_file("config.json", {"agent_models": {"a": model}})
    (line,) = get_problems(load_settings, project)
    assert expected_text in line
    assert "s3cret" not in line


def test_builtin_is_last_default_and_only_if_configured(
    project, write_file, make_search_path, monkeypatch, get_problems
):
    def get_start_problems():
        return get_problems(compile_quest, project, template="fix-bug", search_path=make_search_path())

    assert "With a `model` there" in get_start_problems()[0]
    write_file("config.json", {"model": GEMINI})
    (line,) = get_start_problems()
    assert "has no key for google. Set GOOGLE_API_KEY or GEMINI_API_KEY" in line
    monkeypatch.setenv("GEMINI_API_KEY", "dummy-key")
    assert load_settings(project).get_default_agent_name(make_search_path()) == "builtin"
    assert load_settings(project).get_default_agent_name(make_search_path("opencode")) == "opencode"
    monkeypatch.setitem(sys.modules, "pydantic_ai", None)
    assert "'quest[agent]'" in get_start_problems()[0]
    write_file("config.json", {"default_agent": "builtin"})
    assert "has no model. Set `model.provider`" in get_start_problems()[0]


def test_default_policy_grants_tools_by_hero(project):
    developer = {"repo_reader": False, "repo_writer": True, "test_runner": False, "git_ops": True}
    assert get_tool_approvals(project, "developer") == get_tool_approvals(project, "unlisted hero") == developer
    assert get_tool_approvals(project, "research") == {"repo_reader": False, "web_search": False}


def test_project_policy_overrides_user_policy(project, write_file):
    user_config = {
        "agents": {"Sales_Assistant": {"allowed_tools": ["Git_Ops", "repo_writer"]}, "*": {"allowed_tools": []}},
        "tools": {"git_ops": {"requires_approval": False}, "repo_writer": {"requires_approval": False}},
    }
    write_file("policy.json", user_config, user=True)
    write_file("policy.json", {"tools": {"git_ops": {"requires_approval": True}, "repo_writer": {}}})
    assert get_tool_approvals(project, "sales-assistant") == {"git_ops": True, "repo_writer": False}
    assert get_tool_approvals(project, "unlisted hero") == {}


def test_policy_typo_is_rejected(project, write_file, get_problems):
    write_file(
        "policy.json",
        '{"agents": {"a": {"allowed_tools": ["repo_reder"]}},\n"tools": {"git_ops": {"require_approval": 1}}}',
    )
    assert get_problems(load_settings, project) == [
        ".crystl/policy.json:1: agents.a.allowed_tools: There is no tool named 'repo_reder'. "
        "Did you mean 'repo_reader'?",
        ".crystl/policy.json:2: tools.git_ops.require_approval: There is no such key. "
        "Did you mean 'requires_approval'?",
    ]
