import pytest

from bus.errors import UsageError
from bus.specs import Agent
from questlines.settings.config import load_settings


def test_predefined_agents_resolve(project):
    settings = load_settings(project)
    assert settings.resolve_agent("claude") == Agent("claude", "claude", ("claude",))
    assert settings.resolve_agent("Claude", "small").model == "haiku"
    assert settings.resolve_agent("claude", "small", "opus").model == "opus"
    assert settings.resolve_agent("codex", "large") == Agent("codex", "codex", ("codex",))
    assert settings.resolve_agent("gemini", "standard") == Agent("gemini", "acp", ("gemini", "--acp"), "flash")
    assert (settings.approval_timeout, settings.setup) == (900, None)
    with pytest.raises(UsageError, match="Did you mean 'claude'"):
        settings.resolve_agent("clade")


def test_project_overrides_user_key_by_key(project, write_file):
    claude = {"command": "'my claude' --x", "models": {"small": "mine", "large": "big"}}
    write_file("config.json", {"setup": "make", "approval_timeout": "1m", "agents": {"claude": claude}}, user=True)
    write_file(
        "config.json", {"setup": None, "approval_timeout": "2m", "agents": {"claude": {"models": {"small": "ours"}}}}
    )
    settings = load_settings(project)
    assert (settings.setup, settings.approval_timeout) == ("make", 120)
    assert settings.resolve_agent("claude").command == ("my claude", "--x")
    assert [settings.resolve_agent("claude", size).model for size in ("small", "standard", "large")] == [
        "ours",
        "sonnet",
        "big",
    ]


def test_custom_agents_resolve(project, write_file):
    write_file(
        "config.json",
        {"agents": {"a": {"driver": "script", "command": "x && y"}, "b": {"driver": "acp", "command": ["./b", "go"]}}},
    )
    settings = load_settings(project)
    assert settings.resolve_agent("a") == Agent("a", "script", ("sh", "-c", "x && y"))
    assert settings.resolve_agent("b").command == (str(project.root / "b"), "go")


def test_default_agent_is_configured_or_first_installed(project, write_file, make_search_path):
    assert load_settings(project).get_default_agent_name(make_search_path("opencode", "codex")) == "codex"
    assert load_settings(project).get_default_agent_name(make_search_path()) == "claude"
    write_file("config.json", {"default_agent": "gemini"})
    assert load_settings(project).get_default_agent_name(make_search_path("codex")) == "gemini"


def test_model_scheduler_and_telegram_keys_load(project, write_file):
    model = {"provider": "google", "name": "m", "temperature": 0, "max_tokens": 4096, "base_url": "http://u"}
    scheduler = {"enabled": True, "poll_interval_seconds": 30, "allowed_script_roots": ["s"], "jobs": [{"a": 1}]}
    write_file(
        "config.json",
        {
            "telegram": {"enabled": True, "bot_token": "secret", "chat_id": -100},
            "model": model,
            "scheduler": scheduler,
            "git": {"workspace_root": "...", "allowed_repos": ["owner/repo"]},
            "agent_models": {"developer": {"provider": "google", "name": "n"}},
        },
    )
    settings = load_settings(project)
    assert (settings.model.model_dump(), settings.scheduler.model_dump()) == (model, scheduler)
    assert (settings.telegram.chat_id, settings.agent_models["developer"].name) == ("-100", "n")
    assert "secret" not in repr(settings)


def test_problems_of_both_files_are_reported_together(project, write_file, get_problems):
    user_path = write_file("config.json", '{"agents": {"claude":\n{"comand": ["x"]}}}', user=True)
    write_file("config.json", '{"default_agent": "codx",\n"approval_timeout": 5,\n"agents": {"claud": {}}}')
    assert get_problems(load_settings, project) == [
        ".crystl/config.json:1: default_agent: There is no agent named 'codx'. Did you mean 'codex'?",
        ".crystl/config.json:2: approval_timeout: '5' is not a duration above zero. "
        "Write it like 90s, 10m, 1h30m or 2d.",
        ".crystl/config.json:3: agents.claud: A custom agent needs `driver` and `command`. Did you mean 'claude'?",
        f"{user_path}:2: agents.claude.comand: There is no such key. Did you mean 'command'?",
    ]
