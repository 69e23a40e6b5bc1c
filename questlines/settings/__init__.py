"""User and project settings: `config.json`, `policy.json` and the Telegram account."""
