"""Running one tested level with a script hero."""

from tests.support.harness import make_levels


def run_hero(quest, script, *options, mode="sealed", expected_exit_code=0, **level):
    """`mode` is "sealed", "shared" or "no repository". Each prompt is appended to `prompts` in the output directory."""
    quest.add_script_hero("a", f'cat >> "$OUT/prompts"\n{script}\nquest_level complete')
    quest.write_questline(levels := make_levels(1, **level))
    if mode != "no repository":
        quest.commit_all()
    options = (*options, "--sealed") if mode == "sealed" else options
    return quest.run_to_completion(levels, "a", *options, expected_exit_code=expected_exit_code)


def read_prompts(quest):
    return (quest.output_directory / "prompts").read_text()


def count_suite_runs(quest, status):
    """Each run of a test command has its own log."""
    return len(list(quest.project.get_run_paths(status["run"]).evidence.glob("*/*.log")))
