"""A client's pictures and files reach the team on every route, and no other caller."""

import base64

import httpx2
import pytest

from coterie import Agent, Attachment, Context, create_app
from coterie.testing import ScriptedModel
from tests.server.clients import COMPLETIONS
from tests.server.support_desk import agui_body, data_of
from tests.support.documents import data_url, pdf, photo, picture, shown

PICTURE = {"type": "image_url", "image_url": {"url": data_url(picture())}}
LOOK = {"type": "text", "text": "Look."}


def file_part(data, name="lease.pdf"):
    return {"type": "file", "file": {"filename": name, "file_data": data_url(data, "application/pdf")}}


def completion(*contents):
    roles = ["user", "assistant"] * len(contents)
    return {
        "model": "a",
        "messages": [{"role": role, "content": each} for role, each in zip(roles, contents, strict=False)],
    }


async def stamp(ctx: Context, file: Attachment):
    ctx.state["draft"] = photo("draft.png", "grey")
    return photo("stamped.png", "red")


@pytest.fixture
def model():
    return ScriptedModel(lambda request: "Seen.")


@pytest.fixture
async def http(model):
    def authorize(request):
        return {"owner": request.headers.get("x-user", "ada")}

    app = create_app([Agent("a"), stamp], model=model, authorize=authorize)
    async with (
        app.lifespan(),
        httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as client,
    ):
        yield client


async def test_a_completion_shows_the_files_of_its_last_and_its_earlier_messages(http, model):
    lease = pdf("Terms.", padding=5_000_000)
    response = await http.post(
        COMPLETIONS, json=completion([LOOK, PICTURE], "Seen.", [LOOK, file_part(lease)])
    )
    assert response.status_code == 200
    assert [each.data for each in shown(model.requests[0])] == [picture(), lease]


async def test_an_agui_chat_keeps_a_picture_for_its_later_turns(http, model):
    source = {"type": "data", "value": base64.b64encode(picture()).decode(), "mimeType": "image/png"}
    first = agui_body("x")
    first["messages"][0]["content"] = [
        LOOK,
        {"type": "image", "source": source, "metadata": {"filename": "photo.png"}},
    ]
    second = first | {"messages": [*first["messages"], {"id": "two", "role": "user", "content": "And?"}]}
    for body in (first, first, second):
        response = await http.post("/agui/a", json=body)
        assert list(data_of(response.text.splitlines()))[-1]["type"] == "RUN_FINISHED"
    assert [shown(request) for request in model.requests] == [[photo()]] * 2


async def finished_run(http, team, task, **options):
    response = await http.post("/runs", json={"team": team, "task": task}, **options)
    if response.status_code == 202:
        await http.get(f"/runs/{response.json()['id']}/events")
        response = await http.get(f"/runs/{response.json()['id']}")
    return response


async def test_a_caller_downloads_only_its_own_answer_and_cannot_name_anothers_file(http, model):
    done = (await finished_run(http, "stamp", PICTURE)).json()
    assert done["output"] == str(photo("stamped.png", "red"))

    def address(attachment):
        return f"/runs/{done['id']}/attachments/{str(attachment)[-33:-1]}"

    answer = await http.get(address(done["output"]))
    assert (answer.content, answer.headers["content-type"]) == (picture(colour="red"), "image/png")
    assert (await http.get(address(photo(colour="grey")))).status_code == 404
    assert (await http.get(address(done["output"]), headers={"x-user": "bob"})).status_code == 404
    for team, task in (("a", done["output"]), ("stamp", done["output"]), ("stamp", "/etc/hostname")):
        assert (await finished_run(http, team, task, headers={"x-user": "bob"})).status_code == 400
    assert model.requests == []


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (file_part(pdf("x")[:-200]), "lease.pdf is cut short"),
        (file_part(picture()), "lease.pdf is labelled as a PDF, but is a PNG picture"),
        ({"type": "image_url", "image_url": {"url": "http://127.0.0.1:1/a.png"}}, "not fetched"),
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64,???"}}, "not valid base64"),
        (PICTURE, "This team cannot read an attachment of that kind"),
    ],
    ids=["cut", "mislabelled", "address", "base64", "unfit"],
)
async def test_a_bad_file_is_refused_and_does_not_end_the_conversation(http, model, part, message):
    model.inputs = ["text"]
    for response in (
        await http.post(COMPLETIONS, json=completion([LOOK, part])),
        await finished_run(http, "a", [LOOK, part]),
    ):
        assert (response.status_code, response.json()["error"]["code"]) == (400, "bad_attachment")
        assert message in response.text
    assert model.requests == []
    assert (
        await http.post(COMPLETIONS, json=completion([LOOK, part], "Sorry.", "Hello?"))
    ).status_code == 200


async def test_text_has_a_lower_limit_than_files(http):
    response = await http.post(COMPLETIONS, json=completion("word " * 2**20))
    assert (response.status_code, "text is over the limit of 4 MiB" in response.text) == (413, True)
