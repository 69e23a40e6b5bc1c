pytest_plugins = [
    "tests.support.agents",
    "tests.support.harness",
    "tests.support.cluster",
    "tests.support.team",
    "tests.support.projects",
]
