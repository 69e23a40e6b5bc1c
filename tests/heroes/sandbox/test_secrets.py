from heroes.sandbox.secrets import strip_secret_variables

SECRET_VARIABLES = {
    **dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_APIKEY", "CLAUDE_CODE_OAUTH_TOKEN", "AWS_ACCESS_KEY_ID"), "x"),
    **dict.fromkeys(("PGPASSWORD", "MYSQL_PWD", "npm_config__auth", "QUEST_TELEGRAM_TOKEN", "SENTRY_DSN"), "x"),
    **dict.fromkeys(("SSH_AUTH_SOCK", "GIT_ASKPASS", "GIT_CONFIG_VALUE_0", "ANTHROPIC_CUSTOM_HEADERS"), "x"),
    "MY_MODEL": "sk-ant-" + "a" * 30,
    "PIP_INDEX_URL": "https://me:word@example.com/simple",
}
PLAIN_VARIABLES = {
    **dict.fromkeys(("PATH", "PWD", "LANG", "QUEST_RUN", "AUTHOR", "TOKENIZERS_PARALLELISM", "GOPATH"), "x"),
    "CRYSTL_STAGE_DIR": "/state/sk-a-project-with-a-long-name/1",
    "API_URL": "https://example.com/@me",
}


def test_only_secret_variables_are_stripped():
    env = strip_secret_variables(SECRET_VARIABLES | PLAIN_VARIABLES)
    assert not env.keys() & SECRET_VARIABLES.keys()
    assert env.items() >= PLAIN_VARIABLES.items()
