import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from coterie import Context


@pytest.fixture
def answer_url(record_run):
    """Record the run "r", which waits for an answer. Return the URL to which its form is sent."""

    async def team(ctx: Context, task):
        return await ctx.ask("Sure?")

    run = record_run(team, "x", id="r")
    return f"/answer?id=r&question={run.questions[0].id}"


def test_with_no_key_the_viewer_answers_this_machine_and_its_own_pages_alone(answer_url, listening):
    http = listening("ui", "--no-key").http

    assert http.get("/", headers={"Host": "rebound.example"}).status_code == 403
    for origin in ("http://elsewhere.example", "null"):
        assert http.post(answer_url, headers={"Origin": origin}, content=b"value=yes").status_code == 403
    assert "This answer is recorded" not in http.get("/run?id=r").text


def test_a_malformed_request_gets_its_status_and_records_no_answer(answer_url, listening):
    http = listening("ui").http

    assert http.post(answer_url, content=b"\xff").status_code == 400
    assert http.post("/answer?id=r&question=q0", content=b"value=yes").status_code == 400
    assert http.get("/run?id=r&page=-1").status_code == 400
    assert http.get("/run?id=%00").status_code == 404
    assert http.get("/call?id=r&at=0").status_code == 404
    assert http.get("/%2e%2e/pages/run.html").status_code == 404
    assert http.get("/?q=%25%00'&status=done&page=999999999").status_code == 200
    assert http.get("/?status=x").status_code == 400
    assert "This answer is recorded" not in http.get("/run?id=r").text


def test_the_viewer_does_not_listen_to_other_machines_without_a_key(coterie):
    result = coterie("ui", "--host", "0.0.0.0", "--no-key")

    assert result.returncode == 2
    assert "loopback only" in result.stderr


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


def test_the_link_lets_a_browser_in_and_leaves_the_key_in_no_address_or_cookie(answer_url, listening, page):
    viewer = listening("ui")
    [opener] = re.findall(r"file://\S+html", viewer.log)
    referrers = []
    page.on("request", lambda request: referrers.append(request.headers.get("referer", "")))

    page.goto(opener)
    page.get_by_role("link", name="x", exact=True).click()
    page.get_by_role("textbox", name="Answer with").fill("Quite.")
    page.get_by_role("button", name="Send the answer").click()
    expect(page.get_by_text("This answer is recorded")).to_be_visible()

    [cookie] = page.context.cookies()
    assert viewer.key not in " ".join([page.url, page.content(), cookie["value"], *referrers])
    # Whoever listens on another port of this host would be sent any cookie that is bound to no path.
    assert page.context.cookies([f"{viewer.url}/"]) == []
    assert viewer.stranger.get(page.url).status_code == 401
    assert viewer.stranger.get("/", headers={"Authorization": f"Bearer {cookie['value']}"}).status_code == 401

    viewer.process.terminate()
    viewer.process.wait()
    assert not Path(opener.removeprefix("file://")).exists()


def test_a_link_with_a_wrong_key_lets_nobody_in(listening):
    stranger = listening("ui").stranger
    for key in ("", "wrong", "ü"):
        response = stranger.get("/", params={"key": key})
        assert response.status_code == 401
        assert "set-cookie" not in response.headers
