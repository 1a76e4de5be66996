"""A server that takes a request of any API at any path, and answers it whole. It checks nothing."""

import json

from tests.support.model_server import Raw, Server


class AnyApi(Server):
    route = "/{path:.*}"

    def __init__(self):
        super().__init__()
        self.paths = []
        self.says(answer)

    async def _handle(self, request):
        self.paths.append(request.raw_path)
        return await super()._handle(request)

    def _reject(self, body, headers):
        return None

    @property
    def root(self):
        return self.url.removesuffix("/v1")


def api_of(body):
    if "input" in body:
        return "openai-responses"
    is_claude = "anthropic_version" in body or "stream_options" not in body
    return "anthropic" if is_claude and "tral" not in body.get("model", "") else "openai-chat"


def answer(body, text="Hi.", *, tokens=(10, 2), cached=0, written=0, usage=None, **fields):
    """Return a reply in the request's API. `usage` and `fields` are added to it as they are."""
    details = {"cached_tokens": cached, "cache_write_tokens": written}
    match api_of(body):
        case "openai-responses":
            counts = {"input_tokens": tokens[0], "output_tokens": tokens[1], "input_tokens_details": details}
            message = {"type": "message", "content": [{"type": "output_text", "text": text}]}
            reply = {"status": "completed", "output": [message]}
        case "openai-chat":
            counts = {
                "prompt_tokens": tokens[0],
                "completion_tokens": tokens[1],
                "prompt_tokens_details": details,
            }
            reply = {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}
        case _:
            counts = {"input_tokens": tokens[0] - cached - written, "output_tokens": tokens[1]}
            counts |= {"cache_read_input_tokens": cached, "cache_creation_input_tokens": written}
            reply = {
                "type": "message",
                "content": [{"type": "text", "text": text}],
                "stop_reason": "end_turn",
            }
    return as_json(reply | {"usage": counts | (usage or {})} | fields)


def as_json(value, status=200, **headers):
    return Raw(json.dumps(value), status, {"Content-Type": "application/json", **headers})


def refusal(message, status=400, **fields):
    return as_json({"error": {"message": message, **fields}}, status)
