"""Each model gets an attachment in the form that it takes, within its limits and within the budget."""

import base64
import math
from collections.abc import Iterator
from io import BytesIO

import pytest
from PIL import Image
from pydantic import TypeAdapter

from coterie import Agent, Attachment, ConfigError, Model, ModelError, run
from coterie._providers.formats.emulation import _without_tools
from coterie._types.media import media_of
from coterie.providers import Message, Provider, Reply, Wrapper
from coterie.testing import ScriptedModel, call
from tests.support.documents import noise, pdf, photo, picture, scan, shown, slides, word
from tests.support.journals import recorded
from tests.support.model_server import Say

READER = Agent("reader")


def taking(*inputs, replies=("Seen.",)):
    model = ScriptedModel(*replies)
    model.inputs = inputs
    return model


async def sent(attachment, *inputs):
    model = taking(*inputs)
    await run(READER, attachment, model=model)
    return model.requests[0].messages[0]


def opened(attachment):
    return Image.open(BytesIO(attachment.data))


# The forms


async def test_a_pdf_is_sent_as_the_file_or_its_pages_or_its_text():
    lease = Attachment(pdf("Rent is 900.", "Signed."), name="lease.pdf")
    assert (await sent(lease, "text", "image", "pdf")).attachments == [lease]

    as_pages = await sent(lease, "text", "image")
    assert as_pages.text == "[Page 1 of lease.pdf][Page 2 of lease.pdf]"
    assert [opened(page).size for page in as_pages.attachments] == [(1212, 1568)] * 2
    assert opened(as_pages.attachments[0]).convert("L").getextrema()[0] < 100, "the page is blank"

    as_text = await sent(lease, "text")
    assert as_text.attachments == []
    assert (
        as_text.text
        == "[Attachment: lease.pdf]\n[Page 1]\nRent is 900.\n\n[Page 2]\nSigned.\n[End of lease.pdf]"
    )


async def test_a_pdf_that_is_encrypted_with_no_password_is_sent_as_pages():
    message = await sent(Attachment(pdf("Balance: 5.", password="")), "text", "image", "pdf")
    assert [each.media_type for each in message.attachments] == ["image/jpeg"]


async def test_an_office_file_is_sent_as_text_with_its_pictures_for_a_model_that_takes_those():
    report = Attachment(word("Sales rose.", edit=lambda document: document.add_picture(BytesIO(picture()))))
    deck = Attachment(
        slides("Plan", edit=lambda deck: deck.slides[0].shapes.add_picture(BytesIO(picture()), 0, 0))
    )
    for attachment, text in ((report, "Sales rose."), (deck, "Plan")):
        with_pictures, without = await sent(attachment, "image"), await sent(attachment, "text")
        assert text in with_pictures.text and text in without.text
        assert ([each.data for each in with_pictures.attachments], without.attachments) == ([picture()], [])


async def test_a_photo_is_turned_as_its_exif_says():
    lying = Image.new("RGB", (80, 40), "white")
    lying.paste("black", (0, 0, 20, 40))
    exif = Image.Exif()
    exif[0x0112] = 6  # The left side is the top.
    written = BytesIO()
    lying.save(written, "JPEG", exif=exif)
    [upright] = map(opened, (await sent(Attachment(written.getvalue()), "image")).attachments)
    assert (upright.size, upright.getexif().get(0x0112, 1)) == ((40, 80), 1)
    assert upright.getpixel((20, 5))[0] < 50 < upright.getpixel((20, 70))[0]


async def test_each_page_of_a_tiff_is_sent_as_a_png():
    fax = picture(format="TIFF", save_all=True, append_images=[Image.new("I;16", (9, 9), 20_000)])
    first, second = (await sent(Attachment(fax), "image")).attachments
    assert (first.media_type, opened(second).getpixel((0, 0))) == ("image/png", 78)


def with_a_scanned_page():
    import pypdfium2

    document = pypdfium2.PdfDocument(pdf("A cover letter."))
    document.import_pages(pypdfium2.PdfDocument(scan("Total: 9")))
    written = BytesIO()
    document.save(written)
    return written.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (picture, "file is a picture, and scripted, the model of reader, takes no pictures"),
        (lambda: scan("Total: 9"), "file has no text, as a scan has none"),
        (with_a_scanned_page, "Page 2 of file is a scan with no text"),
    ],
)
async def test_what_a_text_model_cannot_read_is_an_error_before_any_call(data, message):
    model = taking("text")
    with pytest.raises(ConfigError, match=message):
        await run(READER, Attachment(data(), name="file"), model=model)
    assert model.requests == []


async def test_a_tools_picture_for_a_text_model_is_an_error_too():
    model = taking("text", replies=[call("photo")])
    with pytest.raises(ConfigError, match="takes no pictures"):
        await run(Agent("reader", tools=[photo]), "Look.", model=model)
    assert len(model.requests) == 1


async def test_a_fallback_and_a_wrapper_get_the_form_that_their_model_takes():
    class Plain(Provider):
        name = "plain"

        async def complete(self, request, on_text):
            return Reply(Message("assistant", (request.messages[0].text,))), None

    first = ScriptedModel(ModelError("It is down."))
    first.fallback = Plain()
    lease = Attachment(pdf("Rent is 900."), name="lease.pdf")
    done = await run(READER, lease, model=Wrapper(first))
    assert (shown(first.requests[0]), "Rent is 900." in done.output) == ([lease], True)


async def test_a_key_in_a_documents_text_is_not_sent(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-proj-4fJ8sLq92ZxT0aBc77dE")
    assert (
        "4fJ8" not in (await sent(Attachment(word("The key is sk-proj-4fJ8sLq92ZxT0aBc77dE.")), "text")).text
    )


@pytest.mark.parametrize(
    ("name", "prefix", "api", "inputs"),
    [
        ("gpt-5.5", "openai", "openai-responses", "text image pdf"),
        ("gpt-4o", "azure", "openai-chat", "text image"),
        ("o3-mini", "openai", "openai-responses", "text"),
        ("openai/gpt-oss-120b", "groq", "openai-chat", "text"),
        ("anthropic.claude-opus-5-5", "bedrock", "anthropic", "text image pdf"),
        ("gemini-3-flash", "gemini", "openai-chat", "text image"),
        ("deepseek-chat", "deepseek", "openai-chat", "text"),
        ("qwen3-vl:8b", "ollama", "openai-chat", "text image"),
        ("qwen3", "ollama", "openai-chat", "text"),
    ],
)
def test_what_a_model_takes_is_known_by_its_name(name, prefix, api, inputs):
    assert list(media_of(name, None, prefix=prefix, api=api).inputs) == inputs.split()


def test_a_mistake_in_inputs_is_named():
    assert Model(name="m", inputs=["Image"]).inputs == ("text", "image")
    with pytest.raises(ConfigError, match="inputs: 'images' is none of"):
        Model(name="m", inputs=["images"])


# On the wire


def validate_by_the_sdk(api, body):
    """Check a request's messages by the SDK's types. No field may be unknown to those."""
    if api == "anthropic":
        from anthropic.types import MessageParam as Item
    elif api == "openai-chat":
        from openai.types.chat import ChatCompletionMessageParam as Item
    else:
        from openai.types.responses import ResponseInputItemParam as Item

    def read_whole(
        value,
    ):  # The SDKs declare lists as iterables, which pydantic checks only as they are read.
        if isinstance(value, dict):
            return {key: read_whole(item) for key, item in value.items()}
        return list(map(read_whole, value)) if isinstance(value, list | Iterator) else value

    adapter = TypeAdapter(Item)
    for item in body.get("messages") or body["input"]:
        assert read_whole(adapter.validate_python(item)) == item


def files_in(value):
    """Return the bytes of each file in a request's body."""
    if isinstance(value, dict) and value.get("type") == "base64":
        return [base64.b64decode(value["data"])]
    if isinstance(value, dict | list):
        return [
            file for item in (value.values() if isinstance(value, dict) else value) for file in files_in(item)
        ]
    return [base64.b64decode(value.partition(",")[2])] if str(value).startswith("data:") else []


async def test_pictures_and_pdfs_in_a_task_and_in_a_result_validate_against_the_sdks_types(vendor):
    files = [picture(), pdf("Task."), picture(format="JPEG"), pdf("Result.")]

    def fetch() -> list[Attachment]:
        return [Attachment(data) for data in files[2:]]

    vendor.says(Say(calls=[("fetch", {}), ("fetch", {})]), "Seen.")
    task = ["Look.", *map(Attachment, files[:2]), "Then fetch."]
    await run(Agent("reader", "Be brief.", tools=[fetch]), task, model=vendor.model())
    for body in vendor.requests:
        validate_by_the_sdk(vendor.api, body)
    assert [files_in(body) for body in vendor.requests] == [files[:2], files]
    assert "attachment:" not in str(vendor.requests)


async def test_a_model_with_emulated_tools_still_sees_the_picture():
    model = ScriptedModel(call("photo", colour="red"), "Seen.")
    await run(Agent("reader", tools=[photo]), ["Look.", photo("first.png")], model=model)
    assert shown(_without_tools(model.requests[1])) == [photo("first.png"), photo(colour="red")]


# Limits and budgets


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: [Attachment(picture((8001, 9)), name="wide.png")],
            "wide.png is too large: it has 8,001 by 9",
        ),
        (lambda: [Attachment(noise(1600), name="heavy.png")], "heavy.png is too large: it takes 10.2 MB"),
        (lambda: [Attachment(pdf(*"x" * 101), name="long.pdf")], "long.pdf would take 101 pages"),
        (
            lambda: [Attachment(picture((2001, size)), name=f"{size}.png") for size in range(1, 22)],
            "at most 2,000 pixels on a side. Make these smaller: 1.png, .* and 16 more",
        ),
    ],
    ids=["pixels", "bytes", "pages", "crowd"],
)
async def test_what_is_too_large_for_the_model_is_refused_by_name_before_any_call(server, make, message):
    with pytest.raises(ConfigError, match=message):
        await run(READER, make(), model=server.model(name="claude-haiku-4-5", api="anthropic"))
    assert server.requests == []


def patches(width, height, side):
    return math.ceil(width / side) * math.ceil(height / side)


# These are the vendors' own rules for a picture, at their dearest.
BILLS = {
    "claude-opus-5-5": lambda w, h: min(patches(w, h, 28), 4784) + 3,
    "gpt-5.5": lambda w, h: math.ceil(min(patches(w, h, 32), 2500) * 1.2) + 1,
    "gpt-5.2": lambda w, h: math.ceil(min(patches(w, h, 32), 6144) * 1.2) + 1,
    "gpt-4.1-nano": lambda w, h: math.ceil(min(patches(w, h, 32), 6144) * 2.46) + 1,
    "gpt-5.1": lambda w, h: 70 + 140 * 8,
    "gpt-4o": lambda w, h: 85 + 170 * 8,
    "gpt-4o-mini": lambda w, h: 2833 + 5667 * 8,
    "gemini-3-pro": lambda w, h: 2240,
}


@pytest.mark.parametrize("name", BILLS)
async def test_a_reservation_covers_the_most_that_a_vendor_bills(server, name):
    server.says(lambda body: "Seen.")
    model = server.model(name=name, inputs=["image", "pdf"])
    text = "Dense words. " * 400
    cases = [(picture(size), BILLS[name](*size)) for size in ((1, 1), (1000, 700), (7000, 1500))]
    cases.append((pdf(text, text), 2 * (BILLS[name](8000, 8000) + len(text))))
    for data, bill in cases:
        done = await run(READER, Attachment(data), model=model)
        [reserved] = recorded(done.id, "reserved")
        assert reserved.usage.input_tokens >= bill


async def test_a_cap_that_a_picture_could_pass_stops_the_call(server):
    model = server.says("Seen.").model(name="gpt-4o-mini")
    paused = await run(READER, photo(), model=model, budget="40000 tokens")
    assert (paused.status, server.requests) == ("out_of_budget", [])
    assert (await run(READER, photo(), model=model, id=paused.id, budget="60000 tokens")).output == "Seen."
