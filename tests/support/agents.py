"""A pytest plugin for tests that run real agent programs against the scripted model.

    @pytest.mark.agents
    def test_level_clears(agents):
        agents.model.script = lambda prompt: ["quest_level complete"]
        subprocess.run([...], env=agents.env)
        assert agents.model.billed_tokens > 0

A marked test runs in a nested pytest process, with an empty environment, in a network namespace that has only
loopback. Its fixtures are set up only in that process. `agents.env` is a complete environment: a scratch HOME,
dummy keys, and a PATH that lists the test copies of the agents before the system's tools.

The agents are read only from QUEST_TEST_AGENTS (default: .agents). If they are missing, the test is skipped, or
fails if CI is set. `skip_or_fail(reason)` does the same for any other missing tool.
"""

import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.model_server import ModelServer

REPOSITORY_ROOT = Path(__file__).parents[2]
AGENTS_DIRECTORY = Path(os.environ.get("QUEST_TEST_AGENTS", REPOSITORY_ROOT / ".agents")).absolute()
AGENT_SEARCH_PATH = f"{AGENTS_DIRECTORY / 'bin'}:/usr/bin:/bin"
AGENT_COMMANDS = {
    "claude": ("claude",),
    "codex": ("codex",),
    "gemini": ("gemini", "--acp"),
    "opencode": ("opencode", "acp"),
}
# Agent tests keep the user's uid, because Codex names a directory in /tmp after it. Only root can then enable
# loopback, so bubblewrap creates the namespace for any other user.
UNSHARE_AS_ROOT_COMMAND = ("unshare", "--user", "--map-root-user", "--net")
_BUBBLEWRAP_COMMAND = ("bwrap", "--dev-bind", "/", "/", "--unshare-user", "--unshare-net")
UNSHARE_COMMAND = UNSHARE_AS_ROOT_COMMAND if os.getuid() == 0 else _BUBBLEWRAP_COMMAND
ISOLATED_ENV_VAR = "QUEST_TEST_ISOLATED"

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


@dataclass(frozen=True)
class AgentEnvironment:
    model: ModelServer
    home: Path
    env: dict[str, str]


@pytest.fixture
def agents(tmp_path_factory):
    """All four agents, configured for one scripted model, with retries disabled where an agent allows it."""
    assert ISOLATED_ENV_VAR in os.environ, "mark this test with @pytest.mark.agents"
    home = tmp_path_factory.mktemp("home")
    with ModelServer() as model:
        for relative_path, text in build_settings_files(model.url).items():
            path = home / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        yield AgentEnvironment(model, home, build_agent_environment(model.url, home, tmp_path_factory.mktemp("tmp")))


def build_agent_environment(model_url, home, temporary_directory):
    disabled_features = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE")
    return {
        "PATH": AGENT_SEARCH_PATH,
        "HOME": str(home),
        "TMPDIR": str(temporary_directory),
        "SHELL": "/bin/bash",
        "LANG": "C.UTF-8",
        "ANTHROPIC_BASE_URL": model_url,
        "ANTHROPIC_API_KEY": "dummy-key",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "GOOGLE_GEMINI_BASE_URL": model_url,
        "GEMINI_API_KEY": "dummy-key",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "SCRIPTED_KEY": "dummy-key",
        **{f"OPENCODE_DISABLE_{feature}": "1" for feature in disabled_features},
    }


def build_settings_files(model_url):
    """Return the text of each agent's user settings file, by its path relative to HOME."""
    # Dotted keys, not a table, so that a test can prepend its own `sandbox_workspace_write` keys.
    codex = f"""\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
sandbox_workspace_write.exclude_slash_tmp = true  # otherwise every test directory is writable

[features]
plugins = false
apps = false
remote_plugin = false
daemon_auto_start = false
daemon_updates = false

[model_providers.scripted]
name = "scripted"
base_url = "{model_url}/v1"
env_key = "SCRIPTED_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""
    gemini = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "maxAttempts": 1},
        "model": {"name": "gemini-2.5-pro"},
    }
    opencode_provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{model_url}/v1", "apiKey": "{env:SCRIPTED_KEY}"},
        "models": {"default": {}, "other": {}},
    }
    opencode = {
        "$schema": "https://opencode.ai/config.json",
        "model": "scripted/default",
        "provider": {"scripted": opencode_provider},
        "permission": {"bash": "ask", "edit": "ask"},
    }
    return {
        ".codex/config.toml": codex,
        ".gemini/settings.json": json.dumps(gemini),
        ".config/opencode/opencode.json": json.dumps(opencode),
    }


def skip_or_fail(reason):
    """Skip the test, or fail it in CI, where every tool must be installed."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


class IsolatedTest(pytest.Item):
    """Replaces a marked test, and runs it in a nested pytest process in a new network namespace."""

    def runtest(self):
        uses_agents = self.get_closest_marker("agents")
        if uses_agents and not all((AGENTS_DIRECTORY / "bin" / name).exists() for name in AGENT_COMMANDS):
            skip_or_fail(f"The test agents are not in {AGENTS_DIRECTORY}. Run .ci/install-agents.")
        unshare_command = UNSHARE_COMMAND if uses_agents else UNSHARE_AS_ROOT_COMMAND
        if not _can_unshare(unshare_command):
            skip_or_fail(f"This test needs `{unshare_command[0]}` and user namespaces.")
        result = self._run_nested_pytest(unshare_command)
        if result.returncode:
            pytest.fail(result.stdout, pytrace=False)
        if "\n1 skipped" in result.stdout:
            pytest.skip(result.stdout)

    def reportinfo(self):
        return self.path, 0, self.name

    def _run_nested_pytest(self, unshare_command):
        with tempfile.TemporaryDirectory(prefix="q", ignore_cleanup_errors=True) as home:
            env = {
                "PATH": AGENT_SEARCH_PATH,
                "HOME": home,
                "LANG": "C.UTF-8",
                "CI": os.environ.get("CI", ""),
                "QUEST_TEST_AGENTS": str(AGENTS_DIRECTORY),
                ISOLATED_ENV_VAR: "1",
            }
            options = ["-q", "-rs", "-p", "no:cacheprovider", "-p", __name__, f"--basetemp={home}/t"]
            return subprocess.run(
                [*unshare_command, sys.executable, "-m", "pytest", *options, self.nodeid],
                cwd=self.config.rootpath,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )


def _can_unshare(unshare_command):
    is_installed = shutil.which(unshare_command[0], path=AGENT_SEARCH_PATH)
    return is_installed and subprocess.call([*unshare_command, "true"], env={"PATH": AGENT_SEARCH_PATH}) == 0


def enable_loopback():
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def pytest_configure(config):
    config.addinivalue_line("markers", "agents: runs real agent programs, with no network except loopback")
    config.addinivalue_line("markers", "isolated: runs as root in its own network namespace")
    if ISOLATED_ENV_VAR in os.environ:
        interfaces = [name for _, name in socket.if_nameindex()]
        assert interfaces == ["lo"], f"{ISOLATED_ENV_VAR} is set, but the network namespace has {interfaces}"
        if os.getuid() == 0:
            enable_loopback()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    for index, item in enumerate(items):
        marker = item.get_closest_marker("agents") or item.get_closest_marker("isolated")
        if marker and ISOLATED_ENV_VAR not in os.environ:
            items[index] = IsolatedTest.from_parent(item.parent, name=item.name)
            items[index].add_marker(marker.name)
            items[index].add_marker(pytest.mark.timeout(0))  # the nested pytest enforces the timeout
