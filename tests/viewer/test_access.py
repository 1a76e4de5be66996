import pytest

from coterie import Context


@pytest.fixture
def answer_url(record_run):
    """Record the run "r", which waits for an answer. Return the URL to which its form is sent."""

    async def team(ctx: Context, task):
        return await ctx.ask("Sure?")

    run = record_run(team, "x", id="r")
    return f"/answer?id=r&question={run.questions[0].id}"


def test_the_viewer_answers_this_machine_and_its_own_pages_alone(answer_url, listening):
    http = listening("ui").http

    assert http.get("/", headers={"Host": "rebound.example"}).status_code == 403
    for origin in ("http://elsewhere.example", "null"):
        assert http.post(answer_url, headers={"Origin": origin}, content=b"value=yes").status_code == 403
    assert "Your answer is recorded" not in http.get("/run?id=r").text


def test_a_malformed_request_gets_its_status_and_records_no_answer(answer_url, listening):
    http = listening("ui").http

    assert http.post(answer_url, content=b"\xff").status_code == 400
    assert http.post("/answer?id=r&question=q0", content=b"value=yes").status_code == 400
    assert http.get("/run?id=r&page=-1").status_code == 400
    assert http.get("/run?id=%00").status_code == 404
    assert http.get("/call?id=r&at=0").status_code == 404
    assert http.get("/%2e%2e/pages/run.html").status_code == 404
    assert http.get("/?q=%25%00'&status=x&page=999999999").status_code == 200
    assert "Your answer is recorded" not in http.get("/run?id=r").text


def test_the_viewer_does_not_listen_to_other_machines_without_a_key(coterie):
    result = coterie("ui", "--host", "0.0.0.0")

    assert result.returncode == 2
    assert "set COTERIE_API_KEY" in result.stderr


def test_a_port_that_is_taken_is_refused(listening, coterie):
    taken_port = listening("ui").url.rpartition(":")[2]

    result = coterie("ui", "--port", taken_port)

    assert result.returncode == 2
    assert "in use" in result.stderr


def test_with_a_key_every_route_needs_it_and_any_host_is_served(listening):
    http = listening("ui", env={"COTERIE_API_KEY": "s3cret-key"}).http

    for path in ("/", "/viewer.js", "/nothing"):
        assert http.get(path).status_code == 401
    assert http.get("/", auth=("anyone", "s3cret-key"), headers={"Host": "box.example"}).status_code == 200
