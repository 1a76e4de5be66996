import httpx2
import openai
import pytest

from tests.server.clients import COMPLETIONS, chat, openai_client
from tests.support.journals import recorded, until
from tests.support.model_server import Raw


def test_the_openai_client_sees_each_team_as_a_model(serve):
    with openai_client(serve()) as client:
        assert [model.id for model in client.models.list()] == ["duo", "asking", "add"]
        assert client.models.retrieve("duo").id == "duo"


def test_the_openai_client_gets_answers_with_history_and_true_usage(serve, server):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hello"},
        {"role": "user", "content": [{"type": "text", "text": "Tea"}]},
    ]
    with openai_client(serve()) as client:
        whole = client.chat.completions.create(model="duo", messages=messages, temperature=1)
        assert whole.choices[0].message.content == "Tea!!"
        assert whole.choices[0].finish_reason == "stop"
        assert whole.usage.prompt_tokens == server.input_tokens
        assert whole.usage.completion_tokens == server.output_tokens
        sent = [message["content"] for message in server.requests[0]["messages"]]
        assert sent == ["First.", "The client's instructions:\nBe brief.\n\nHi", "Hello", "Tea"]

        body = chat("Ünï\n\ndata: x", stream_options={"include_usage": True})
        with client.chat.completions.stream(**body) as stream:
            streamed = stream.get_final_completion()
        assert streamed.choices[0].message.content == "Ünï\n\ndata: x!!"
        total_tokens = whole.usage.total_tokens + streamed.usage.total_tokens
        assert total_tokens == server.input_tokens + server.output_tokens
    assert recorded(whole.id, "run_ended")[0].output == "Tea!!"


def test_a_run_with_no_answer_is_an_error_that_the_client_does_not_pay_for_again(serve, server):
    cases = [("duo", ["One."], 402), ("duo", [Raw("no", 400)], 502), ("asking", [], 409)]
    with openai_client(serve("--budget", "1 call")) as client:
        for team, replies, status in cases:
            server.says(*replies)
            server.requests.clear()
            with pytest.raises(openai.APIStatusError, match="Run served-") as raised:
                client.chat.completions.create(**chat("x", team))
            assert raised.value.status_code == status
            assert len(server.requests) == len(replies)
        with pytest.raises(openai.APIError, match="How many"):
            list(client.chat.completions.create(**chat("x", "asking"), stream=True))


def test_a_client_that_leaves_a_stream_cancels_its_run(serve, gate):
    served = serve()
    with pytest.raises(httpx2.ReadTimeout):
        served.http.post(COMPLETIONS, json=chat("x", stream=True), timeout=1.5)
    until(lambda: [ended.status for ended in recorded("last", "run_ended")] == ["cancelled"])
