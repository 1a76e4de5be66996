import re

TIMESTAMP_LENGTH = len("2020-01-01 00:00:00.000 ")


def test_the_log_has_every_prompt_reply_tool_call_and_handoff_in_order(show_troubled_run):
    log = show_troubled_run("log")

    headings = [line for line in log.splitlines() if re.match(r"\d{4}-.*(looper|hands off)", line)]
    titles = [heading[TIMESTAMP_LENGTH:].partition(" [")[0] for heading in headings]
    three_lookups = ["looper calls look", "looper runs look"] * 3
    assert titles == [*three_lookups, "looper calls handoff", "swarm hands off"]
    assert log.count("  system:\n  | Look it up.") == 4
    assert "\n2020-01-01" not in log
