import pytest

from tests.support.bot_api import BOT_SECRET, FakeBotApi


@pytest.fixture
def api(quest):
    """The fake Bot API, with its account in the environment. Teardown checks that no state file has the token."""
    with FakeBotApi() as server:
        quest.env |= server.env
        yield server
        quest("daemon", "stop")
    state_files = (path for path in quest.state_home.rglob("*") if path.is_file())
    assert [path for path in state_files if BOT_SECRET.encode() in path.read_bytes()] == []


@pytest.fixture
def start_bot(quest, api):
    def spawn_bot():
        bot = quest.spawn_command("telegram")
        assert "serves chat" in bot.stdout.readline(), bot.stderr.read()
        return bot

    return spawn_bot
