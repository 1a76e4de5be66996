import pytest


@pytest.mark.parametrize(
    ("format", "start_of_body"), [("text", "─ "), ("md", "## Task"), ("log", "  task:"), ("html", "Timeline")]
)
def test_every_view_puts_first_what_went_wrong(show_troubled_run, format, start_of_body):
    view = show_troubled_run(format)
    summary = view[: view.index(start_of_body)]

    for phrase in (
        "No usable answer",
        "cut by",
        "keeps calling look",
        "answered 500",
        "used the most tokens",
    ):
        assert phrase in summary
    assert summary.index("No usable answer") < summary.index("answered 500")
    assert "\x1b" not in view
