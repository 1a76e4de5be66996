"""OpenAI's Responses API."""

from tests.support.vendors import openai_rules as rules
from tests.support.vendors.openai_rules import OpenAI, check_fields
from tests.support.vendors.strict_server import Turn, digest, fragments, named, new_id, prompt_tokens, require

FIELDS = """access_programs background background_options context_management conversation image include
    input instructions max_output_tokens max_tool_calls metadata moderation parallel_tool_calls
    previous_response_id prompt prompt_cache_key prompt_cache_options prompt_cache_retention reasoning
    safety_identifier service_tier storage_routing store stream stream_options temperature text tool_choice
    tools top_logprobs top_p truncation user"""
ITEMS = {  # the prefix of the id, the required fields, the optional fields
    "message": ("msg", "role content", "phase"),
    "reasoning": ("rs", "id summary", "content encrypted_content"),
    "function_call": ("fc", "call_id name arguments", "caller namespace"),
    "function_call_output": ("fc", "call_id output", "caller name namespace"),
    "item_reference": ("", "id", ""),
}
INPUT_PARTS = {"input_text", "input_image", "input_file"}
PARTS = dict.fromkeys(("system", "developer", "user"), INPUT_PARTS) | {
    "assistant": {"output_text", "refusal"}
}


class Responses(OpenAI):
    api = "openai-responses"
    route = "/v1/responses"
    name = "gpt-6.2-sol"

    def __init__(self):
        super().__init__()
        self._stored_items = {}
        self._stored_conversations = {}
        self._reasoning_before = {}  # the id of an item -> the id of the reasoning that led to it

    def _check(self, body, headers):
        self._check_key(headers)
        check_fields(body, "", "model", FIELDS)
        require(body.get("input") or body.get("previous_response_id"), "Missing required parameter: 'input'.")
        _check_settings(body)
        _check_tools(body)
        previous = body.get("previous_response_id")
        require(
            previous is None or previous in self._stored_conversations,
            f"Previous response with id '{previous}' not found.",
            code="previous_response_not_found",
        )
        for index, item in enumerate(_input(body)):
            self._check_item(item, f"input[{index}].", body["model"])
        self._check_order(self._conversation(body))

    def _check_item(self, item, where, model):
        kind, id = item.get("type", "message"), item.get("id")
        require(kind in ITEMS, f"Invalid value for '{where}type': {kind!r}.", param=f"{where}type")
        prefix, required, optional = ITEMS[kind]
        check_fields(item, where, required, f"type id status {optional}")
        require(id is None or id.startswith(prefix), f"Invalid '{where}id': expected it to begin '{prefix}'.")
        if kind == "message":
            require(item["role"] in PARTS, f"Invalid value for '{where}role': {item['role']!r}.")
            require(item.get("phase") in (None, "commentary", "final_answer"), f"Invalid '{where}phase'.")
            _check_parts(item["content"], PARTS[item["role"]], f"{where}content")
        elif kind == "function_call":
            rules.check_length(item["call_id"], f"{where}call_id", 64)
            rules.check_name(item["name"], f"{where}name")
            require(isinstance(item["arguments"], str), f"'{where}arguments' must be a string.")
        elif kind == "function_call_output":
            _check_parts(item["output"], INPUT_PARTS, f"{where}output")
        elif item.get("encrypted_content"):
            require(
                item["encrypted_content"] == _encrypted(id, model),
                f"The encrypted content for item {id} could not be verified.",
                code="invalid_encrypted_content",
            )
        else:
            message = f"Item with id '{id}' not found. Items are not persisted when `store` is set to false."
            require(id in self._stored_items, message, status=404, param="input")

    def _check_order(self, items):
        ids = []
        calls = []
        answered = []
        for item, following in zip(items, [*items[1:], {}], strict=False):
            kind, id = item.get("type", "message"), item.get("id")
            require(id is None or id not in ids, f"Duplicate item found with id {id}.", param="input")
            ids.append(id)
            if reasoning := self._reasoning_before.get(id):
                message = f"Item '{id}' was provided without its required 'reasoning' item: '{reasoning}'."
                require(reasoning in ids, message, param="input")
            if kind == "reasoning":
                led = following.get("type") in ("function_call", "reasoning")
                message = f"Item '{id}' of type 'reasoning' was provided without its required following item."
                require(led or following.get("role") == "assistant", message, param="input")
            elif kind == "function_call":
                calls.append(item["call_id"])
            elif kind == "function_call_output":
                message = f"No tool call found for function call output with call_id {item['call_id']}."
                require(item["call_id"] in calls, message, param="input")
                answered.append(item["call_id"])
        for call in calls:
            require(call in answered, f"No tool output found for function call {call}.", param="input")

    def _conversation(self, body):
        earlier = self._stored_conversations.get(body.get("previous_response_id"), [])
        return earlier + [
            self._stored_items[item["id"]] if item.get("type") == "item_reference" else item
            for item in _input(body)
        ]

    def _answer(self, say, body):
        turn = Turn.of(say, body.get("max_output_tokens"))
        conversation = self._conversation(body)
        output = _output(turn, body)
        usage = {
            "input_tokens": prompt_tokens(say, body.get("instructions"), conversation),
            "input_tokens_details": {"cached_tokens": say.cached, "cache_write_tokens": 0},
            "output_tokens": turn.tokens,
            "output_tokens_details": {"reasoning_tokens": len(turn.thinking)},
        }
        usage = self._bill(say, usage, ["input_tokens"], "output_tokens")
        usage["total_tokens"] = usage["input_tokens"] + usage["output_tokens"]
        answer = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "output": output,
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "store": body.get("store") is not False,
            "tool_choice": body.get("tool_choice") or "auto",
            "tools": body.get("tools") or [],
            "usage": usage if say.usage else None,
        }
        _mark_early_end(answer, turn)
        if turn.thinking:
            self._reasoning_before |= {item["id"]: output[0]["id"] for item in output[1:]}
        if answer["store"]:
            self._stored_items |= {item["id"]: item for item in output}
            self._stored_conversations[answer["id"]] = conversation + output
        return answer, turn

    def _events(self, answer, turn, say, body):
        opening = answer | {"status": "in_progress", "output": []}
        opening |= dict.fromkeys(("usage", "error", "incomplete_details"))
        events = [("created", {"response": opening}), ("in_progress", {"response": opening})]
        for index, item in enumerate(answer["output"]):
            events += [(kind, fields | {"output_index": index}) for kind, fields in _item_events(item, turn)]
        if say.ended:
            events.append((answer["status"], {"response": answer}))
        return named(
            {"type": f"response.{kind}", "sequence_number": number} | fields
            for number, (kind, fields) in enumerate(events)
        )


def _mark_early_end(answer, turn):
    """Change the status of a response that failed or was stopped."""
    if turn.finish == "failed":
        answer |= {"status": "failed", "error": {"code": "server_error", "message": "The model failed."}}
    elif turn.finish not in ("stop", "tool_calls"):
        reason = "max_output_tokens" if turn.finish == "length" else turn.finish
        answer |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        output = answer["output"]
        if output and "status" in output[-1]:
            output[-1]["status"] = "incomplete"


def _input(body):
    given = body.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _encrypted(id, model):
    return f"gAAAA{digest(id, model)}"


def _check_parts(content, allowed, where):
    require(isinstance(content, str | list), f"Invalid type for '{where}': expected a string or an array.")
    for part in () if isinstance(content, str) else content:
        require(part["type"] in allowed, f"Invalid value in '{where}': {part['type']!r}.", param=where)


def _check_settings(body):
    reasoning = body.get("reasoning") or {}
    text = body.get("text") or {}
    check_fields(reasoning, "reasoning.", "", "context effort experimental generate_summary mode summary")
    rules.check_reasoning(body, reasoning.get("effort"), "reasoning.effort")
    rules.check_cap(body, "max_output_tokens", 16)
    check_fields(body.get("stream_options") or {}, "stream_options.", "", "include_obfuscation")
    check_fields(text, "text.", "", "format verbosity")
    if format := dict(text.get("format") or {}):
        rules.check_format(format.pop("type"), format, "text.format.", body.get("input"))


def _check_tools(body):
    tools = body.get("tools") or []
    for index, tool in enumerate(tools):
        if tool["type"] == "function":
            optional = "parameters strict description allowed_callers defer_loading output_schema"
            check_fields(tool, f"tools[{index}].", "type name", optional)
            rules.check_function(tool, f"tools[{index}].")
    choice = body.get("tool_choice")
    chosen = None
    if isinstance(choice, dict) and choice["type"] == "function":
        check_fields(choice, "tool_choice.", "type name")
        chosen = choice["name"]
    rules.check_choice(choice, chosen, [tool.get("name") for tool in tools])


def _output(turn, body):
    output = []
    parts = []
    if turn.thinking:
        id, asked = new_id("rs_"), (body.get("reasoning") or {}).get("summary")
        summary = [{"type": "summary_text", "text": "".join(turn.thinking)}] if asked else []
        content = _encrypted(id, body["model"])
        output.append({"type": "reasoning", "id": id, "summary": summary, "encrypted_content": content})
    if turn.text:
        parts.append({"type": "output_text", "text": "".join(turn.text), "annotations": [], "logprobs": []})
    if turn.refusal:
        parts.append({"type": "refusal", "refusal": "".join(turn.refusal)})
    if parts:
        message = {"type": "message", "id": new_id("msg_"), "status": "completed", "role": "assistant"}
        output.append(message | {"phase": "commentary" if turn.calls else "final_answer", "content": parts})
    for name, text in turn.calls:
        call = {"type": "function_call", "id": new_id("fc_"), "status": "completed"}
        output.append(call | {"call_id": new_id("call_"), "name": name, "arguments": text})
    return output


def _item_events(item, turn):
    at = {"item_id": item["id"]}
    if item["type"] == "reasoning":
        # Only the finished item has all of its encrypted content.
        partial = item["encrypted_content"][:12]
        yield "output_item.added", {"item": item | {"summary": [], "encrypted_content": partial}}
        for part in item["summary"]:
            at |= {"summary_index": 0}
            yield "reasoning_summary_part.added", at | {"part": part | {"text": ""}}
            yield from (("reasoning_summary_text.delta", at | {"delta": word}) for word in turn.thinking)
            yield "reasoning_summary_text.done", at | {"text": part["text"]}
            yield "reasoning_summary_part.done", at | {"part": part}
    elif item["type"] == "message":
        yield "output_item.added", {"item": item | {"status": "in_progress", "content": []}}
        for index, part in enumerate(item["content"]):
            kind, at = part["type"], at | {"content_index": index}
            field, extra = ("refusal", {}) if kind == "refusal" else ("text", {"logprobs": []})
            yield "content_part.added", at | {"part": part | {field: ""}}
            yield from ((f"{kind}.delta", at | extra | {"delta": word}) for word in getattr(turn, field))
            yield f"{kind}.done", at | extra | {field: part[field]}
            yield "content_part.done", at | {"part": part}
    else:
        yield "output_item.added", {"item": item | {"status": "in_progress", "arguments": ""}}
        for text in filter(None, fragments(item["arguments"])):
            yield "function_call_arguments.delta", at | {"delta": text}
        yield "function_call_arguments.done", at | {"arguments": item["arguments"]}
    yield "output_item.done", {"item": item}
