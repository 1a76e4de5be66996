"""OpenAI's Chat Completions API."""

from dataclasses import replace

from tests.support.model_server import delta, events
from tests.support.vendors import openai_rules as rules
from tests.support.vendors.openai_rules import OpenAI, check_fields
from tests.support.vendors.strict_server import Turn, fragments, new_id, prompt_tokens, require

FIELDS = """audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens
    max_tokens metadata modalities moderation n parallel_tool_calls prediction presence_penalty
    prompt_cache_key prompt_cache_options prompt_cache_retention reasoning_effort response_format
    safety_identifier seed service_tier stop store stream stream_options temperature tool_choice tools
    top_logprobs top_p user verbosity web_search_options"""
PARTS = {
    "system": {"text"},
    "developer": {"text"},
    "user": {"text", "image_url", "input_audio", "file"},
    "assistant": {"text", "refusal"},
    "tool": {"text"},
}


class Chat(OpenAI):
    api = "openai-chat"
    route = "/v1/chat/completions"
    name = "gpt-4o"

    def _check(self, body, headers):
        self._check_key(headers)
        check_fields(body, "", "model messages", FIELDS)
        _check_settings(body)
        _check_tools(body)
        _check_messages(body["messages"])
        if format := body.get("response_format"):
            check_fields(format, "response_format.", "type", "json_schema")
            schema = format.get("json_schema", {})
            rules.check_format(format["type"], schema, "response_format.json_schema.", body["messages"])

    def _answer(self, say, body):
        turn = Turn.of(replace(say, thinking=""), body.get("max_completion_tokens") or body.get("max_tokens"))
        message = {
            "role": "assistant",
            "content": "".join(turn.text) or (None if turn.calls or turn.refusal else ""),
            "refusal": "".join(turn.refusal) or None,
        }
        if turn.calls:
            message["tool_calls"] = [
                {"id": new_id("call_"), "type": "function", "function": {"name": name, "arguments": text}}
                for name, text in turn.calls
            ]
        usage = {
            "prompt_tokens": prompt_tokens(say, None, body["messages"]),
            "completion_tokens": turn.tokens,
            "prompt_tokens_details": {"cached_tokens": say.cached, "cache_write_tokens": 0},
            "completion_tokens_details": {"reasoning_tokens": 0},
        }
        usage = self._bill(say, usage, ["prompt_tokens"], "completion_tokens")
        usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
        answer = {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": 1,
            "model": body["model"],
        }
        answer["choices"] = [{"index": 0, "message": message, "finish_reason": turn.finish, "logprobs": None}]
        return answer | {"usage": usage if say.usage else None}, turn

    def _events(self, answer, turn, say, body):
        message = answer["choices"][0]["message"]
        chunks = [delta(role="assistant", content=None if message["content"] is None else "", refusal=None)]
        chunks += [delta(content=word) for word in turn.text] + [delta(refusal=word) for word in turn.refusal]
        for index, call in enumerate(message.get("tool_calls", ())):
            first, *rest = fragments(call["function"]["arguments"])
            opening = call | {"index": index, "function": call["function"] | {"arguments": first}}
            chunks.append(delta(tool_calls=[opening]))
            chunks += [delta(tool_calls=[{"index": index, "function": {"arguments": text}}]) for text in rest]
        if say.ended:
            chunks.append(delta(turn.finish))
            if say.usage and (body.get("stream_options") or {}).get("include_usage"):
                chunks.append({"choices": [], "usage": answer["usage"]})
        head = answer | {"object": "chat.completion.chunk", "usage": None}
        return events(*(head | chunk for chunk in chunks), done=say.ended)


def _check_settings(body):
    model = body["model"]
    require("-pro" not in model, "This model is only supported in v1/responses.", status=404, param="model")
    reasoning = rules.check_reasoning(body, body.get("reasoning_effort"), "reasoning_effort")
    require(
        not (reasoning and body.get("tools") and rules.version(model) >= (5, 4)),
        f"Function tools with reasoning_effort are not supported for {model}. Please use /v1/responses.",
        param="reasoning_effort",
    )
    caps = [name for name in ("max_tokens", "max_completion_tokens") if body.get(name) is not None]
    require(len(caps) < 2, "Setting 'max_tokens' and 'max_completion_tokens' together is not supported.")
    rules.unsupported("max_tokens" in caps and rules.can_reason(model), "max_tokens")
    for name in caps:
        rules.check_cap(body, name, 1)
    stop = body.get("stop")
    rules.unsupported(stop and model.startswith(("gpt-6.3-astra", "gpt-6-luna", "o3", "o4")), "stop")
    require(
        not isinstance(stop, list) or len(stop) <= 4, "Invalid 'stop': at most 4 sequences.", param="stop"
    )
    if (options := body.get("stream_options")) is not None:
        require(body.get("stream"), "'stream_options' is only allowed when 'stream' is enabled.")
        check_fields(options, "stream_options.", "", "include_usage include_obfuscation")


def _check_tools(body):
    tools = body.get("tools") or []
    require(len(tools) <= 128, "Invalid 'tools': array too long. Expected at most 128.", param="tools")
    for index, tool in enumerate(tools):
        require(tool.get("function"), f"Missing required parameter: 'tools[{index}].function'.")
        require(tool.get("type") == "function", f"Invalid 'tools[{index}].type': expected 'function'.")
        rules.check_function(tool["function"], f"tools[{index}].function.")
    for name in ("tool_choice", "parallel_tool_calls"):
        require(tools or body.get(name) is None, f"'{name}' is only allowed when 'tools' are specified.")
    choice = body.get("tool_choice")
    chosen = choice["function"]["name"] if isinstance(choice, dict) and choice["type"] == "function" else None
    rules.check_choice(choice, chosen, [tool["function"]["name"] for tool in tools])


def _check_messages(messages):
    """Allow any order of roles, except that results must follow their calls at once."""
    require(messages, "Invalid 'messages': empty array.", param="messages", code="empty_array")
    unanswered = []
    complaint = "An assistant message with 'tool_calls' must be followed by tool messages responding to {}."
    for index, message in enumerate(messages):
        where = f"messages[{index}]"
        _check_message(message, where)
        if message["role"] == "tool":
            require(
                message["tool_call_id"] in unanswered,
                f"'{where}' has role 'tool', so it must respond to a preceding message with 'tool_calls'.",
            )
            unanswered.remove(message["tool_call_id"])
        else:
            require(not unanswered, complaint.format(unanswered), param="messages")
        calls = message.get("tool_calls")
        require(calls != [], f"Invalid '{where}.tool_calls': empty array.", code="empty_array")
        for number, call in enumerate(calls or ()):
            _check_call(call, f"{where}.tool_calls[{number}]")
            unanswered.append(call["id"])
    require(not unanswered, complaint.format(unanswered), param="messages")


def _check_message(message, where):
    role = message["role"]
    content = message.get("content")
    require(role in PARTS, f"Invalid '{where}.role': {role!r}.", param=f"{where}.role")
    if isinstance(content, list):
        require(content, f"Invalid '{where}.content': empty array.")
        for part in content:
            require(part["type"] in PARTS[role], f"Invalid part in '{where}.content': {part['type']!r}.")
    else:
        needs_no_content = role == "assistant" and (message.get("tool_calls") or message.get("refusal"))
        is_legal = isinstance(content, str) or (content is None and needs_no_content)
        require(is_legal, f"Invalid '{where}.content': expected a string.")
    if "name" in message:
        name = message["name"]
        is_legal = name and not any(letter.isspace() or letter in "<|\\/>" for letter in name)
        require(is_legal, f"Invalid '{where}.name': string does not match pattern.")


def _check_call(call, where):
    require(call.get("type") == "function", f"Invalid '{where}.type': expected 'function'.")
    rules.check_length(call["id"], f"{where}.id", 40)
    rules.check_name(call["function"]["name"], f"{where}.function.name")
    require(isinstance(call["function"]["arguments"], str), f"'{where}': arguments must be a string.")
