"""Anthropic's Messages API."""

import json
import re
from itertools import groupby

from tests.support.vendors.strict_server import (
    FORMATS,
    StrictServer,
    Turn,
    check_closed,
    check_schema,
    digest,
    fragments,
    named,
    new_id,
    nodes,
    prompt_tokens,
    require,
    resolve,
    types,
)

FIELDS = """cache_control container diagnostics inference_geo metadata output_config service_tier speed
    stop_sequences stream system temperature thinking tool_choice tools top_k top_p"""
BLOCKS = {  # the roles that may send it, the required fields, the optional fields
    "text": ("user assistant system", "text", "cache_control citations"),
    "image": ("user", "source", "cache_control"),
    "document": ("user", "source", "cache_control citations context title"),
    "tool_result": ("user", "tool_use_id", "cache_control content is_error status toolset_name"),
    "tool_use": ("assistant", "id name input", "cache_control caller toolset_name"),
    "thinking": ("assistant", "thinking signature", ""),
    "redacted_thinking": ("assistant", "data", ""),
}
THINKING = {  # the required fields, the optional fields
    "adaptive": ("", "display"),
    "enabled": ("budget_tokens", "display"),
    "disabled": ("", ""),
    "between_tools": ("", ""),
}
TOOL_FIELDS = """type description strict cache_control allowed_callers defer_loading eager_input_streaming
    input_examples"""
NOT_STRICT = """oneOf not minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength
    maxItems uniqueItems prefixItems contains minProperties maxProperties patternProperties propertyNames"""
STANDARD = """type properties required additionalProperties items minItems enum const anyOf allOf $ref $defs
    definitions $schema $id $comment title description default examples deprecated readOnly writeOnly format
    pattern"""
BINDING_BETA = "thinking-binding-controls-2026-08-01"
STOPS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}


class Messages(StrictServer):
    api = "anthropic"
    route = "/v1/messages"
    name = "claude-sonnet-5-6"

    def __init__(self):
        super().__init__()
        self._paused = set()  # digests of conversations that ended in `pause_turn`
        self._thought_before = {}  # the id of a call -> (where its thinking block stood, the block)

    def _error(self, rejection):
        kind = "authentication_error" if rejection.status == 401 else "invalid_request_error"
        error = {"type": kind, "message": str(rejection)}
        return {"type": "error", "error": error, "request_id": new_id("req_")}

    def _check(self, body, headers):
        right = headers.get("x-api-key") == self.key or headers.get("Authorization") == f"Bearer {self.key}"
        require(self.key is None or right, "invalid x-api-key", status=401)
        version = headers.get("anthropic-version")
        require(version, "anthropic-version: header is required")
        require(version in ("2023-06-01", "2026-10-21"), f"anthropic-version: {version!r} is not valid")
        _check_fields(body, "", "model messages max_tokens", FIELDS)
        _check_settings(body, version)
        _check_thinking_setting(body, BINDING_BETA in ",".join(headers.getall("anthropic-beta", ())))
        _check_tools(body)
        _check_strict_schemas(body)
        _check_messages(body)
        _check_calls(body["messages"])
        if body["messages"][-1]["role"] == "assistant" and _version(body) >= (4, 6):
            message = "This model does not support assistant message prefill. End with a user message."
            require(digest(_history(body)) in self._paused, message)
        self._check_signatures(body)
        self._check_thinking_kept(body)

    def _check_signatures(self, body):
        history = _history(body)
        binding = (body.get("thinking") or {}).get("block_binding") or {}
        for index, (_, block) in enumerate(history):
            require(block["type"] != "redacted_thinking", "Invalid `data` in `redacted_thinking` block")
            if block["type"] != "thinking":
                continue
            invalid = "Invalid `signature` in `thinking` block"
            *bound, seal = block["signature"].split(".")
            require(seal == digest(block["thinking"], *bound), f"{invalid}: it cannot be modified.")
            if binding.get("prefix_mismatch_behavior") != "drop_block":
                model, prefix = _binding(body, history[:index])
                require(bound[0] == model, f"{invalid}: it was made by a different model.")
                if _is_recent(body):
                    require(bound[1] == prefix, f"{invalid}: it is bound to a different conversation.")

    def _check_thinking_kept(self, body):
        """A tool turn under way keeps its thinking, unless an edit has made the block invalid anyway."""
        default = "adaptive" if _version(body) >= (5, 0) else "disabled"
        if (body.get("thinking") or {}).get("type", default) == "disabled":
            return
        history = _history(body)
        for role, blocks in reversed(_turns(body["messages"])):
            if role == "user" and not any(block["type"] == "tool_result" for block in blocks):
                return
            for block in blocks:
                if block.get("id") in self._thought_before:
                    index, thought = self._thought_before[block["id"]]
                    valid = thought == _signed(thought["thinking"], body, history[:index])
                    require(
                        not valid or history[index : index + 1] == [("assistant", thought)],
                        "The assistant turn before a `tool_result` must start with its `thinking` block.",
                    )

    def _answer(self, say, body):
        turn = Turn.of(say, body["max_tokens"])
        history = _history(body)
        content = []
        if turn.thinking:
            omitted = (body.get("thinking") or {}).get("display") == "omitted"
            content.append(_signed("" if omitted else "".join(turn.thinking), body, history))
        if turn.text:
            content.append({"type": "text", "text": "".join(turn.text)})
        for name, text in turn.calls:
            content.append({"type": "tool_use", "id": new_id("toolu_"), "name": name, "input": _object(text)})
            if turn.thinking:
                self._thought_before[content[-1]["id"]] = (len(history), content[0])
        stop = "refusal" if say.refusal else STOPS.get(turn.finish, turn.finish)
        if stop == "pause_turn":
            self._paused.add(
                digest(history + [("assistant", _as_the_model_sees(block)) for block in content])
            )
        usage = {
            "input_tokens": prompt_tokens(say, body.get("system"), body["messages"]) - say.cached,
            "cache_read_input_tokens": say.cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": turn.tokens,
            "output_tokens_details": {"thinking_tokens": len(turn.thinking)},
        }
        usage = self._bill(say, usage, [name for name in usage if "input" in name], "output_tokens")
        details = {"type": "refusal", "category": None, "explanation": say.refusal or None}
        answer = {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": stop,
            "stop_sequence": None,
            "stop_details": details if stop == "refusal" else None,
        }
        return answer | ({"usage": usage} if say.usage else {}), turn

    def _events(self, answer, turn, say, body):
        ending = {name: value for name, value in answer.items() if name.startswith("stop_")}
        opening = answer | dict.fromkeys(ending) | {"content": []}
        closing = {"type": "message_delta", "delta": ending}
        if say.usage:
            # The counts are cumulative, so a client that adds them up gets too many.
            closing["usage"] = answer["usage"]
            opening["usage"] = answer["usage"] | {"output_tokens": 1, "output_tokens_details": None}
        events = [{"type": "message_start", "message": opening}, {"type": "ping"}]
        arguments = (text for _, text in turn.calls)
        for index, block in enumerate(answer["content"]):
            empty_fields, deltas = _as_deltas(block, turn, arguments)
            events.append(
                {"type": "content_block_start", "index": index, "content_block": block | empty_fields}
            )
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            is_cut = block["type"] == "tool_use" and say.finish == "length" and block is answer["content"][-1]
            if not is_cut:
                events.append({"type": "content_block_stop", "index": index})
        if say.ended:
            events += [closing, {"type": "message_stop"}]
        return named(events)


def _as_deltas(block, turn, arguments):
    """Return the fields of a block that start empty, and the deltas that fill them.

    A tool call takes its text from `arguments`, an iterator over the turn's calls.
    """
    if block["type"] == "thinking":
        shown = turn.thinking if block["thinking"] else []
        deltas = [{"type": "thinking_delta", "thinking": word} for word in shown]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        return {"thinking": "", "signature": ""}, deltas
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": word} for word in turn.text]
    text = next(arguments)
    pieces = [""] if text == "{}" else fragments(text)
    return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]


def _object(text):
    try:
        return json.loads(text)
    except ValueError:
        return {}


def _version(body):
    """Return (4, 5) for claude-haiku-4-5-20251001. A name without a number is held to the newest rules."""
    match = re.search(r"-(\d)(?:-(\d))?(?!\d)", body["model"])
    return (int(match[1]), int(match[2] or 0)) if match else (5, 6)


def _is_recent(body):
    return _version(body) >= ((5, 1) if re.search("fable|mythos", body["model"]) else (5, 5))


def _blocks(content):
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content or []


def _turns(messages):
    """Return each turn's role and blocks. Neighbouring messages of one role are one turn."""
    return [
        (role, [block for message in group for block in _blocks(message["content"])])
        for role, group in groupby(messages, lambda message: message["role"])
    ]


def _as_the_model_sees(block):
    """Return a block or a tool without what the model does not see."""
    kept = {name: value for name, value in block.items() if name != "cache_control" and value is not None}
    if block.get("type") == "tool_result":
        kept["content"] = [_as_the_model_sees(inner) for inner in _blocks(block.get("content"))]
        kept["is_error"] = bool(block.get("is_error"))
    return kept


def _history(body):
    return [
        (role, _as_the_model_sees(block)) for role, blocks in _turns(body["messages"]) for block in blocks
    ]


def _binding(body, history):
    system, tools = (
        [_as_the_model_sees(each) for each in _blocks(body.get(name))] for name in ("system", "tools")
    )
    return digest(body["model"]), digest(system, tools, history)


def _signed(text, body, history):
    bound = _binding(body, history)
    return {"type": "thinking", "thinking": text, "signature": ".".join([*bound, digest(text, *bound)])}


def _check_fields(value, where, required, optional=""):
    for name in required.split():
        require(value.get(name) is not None, f"{where}{name}: Field required")
    for name in value:
        require(name in f"{required} {optional}".split(), f"{where}{name}: Extra inputs are not permitted")


def _check_pattern(text, pattern, where):
    require(re.fullmatch(pattern, text), f"{where}: String should match pattern '^{pattern}$'")


def _check_settings(body, version):
    cap = body["max_tokens"]
    require(isinstance(cap, int) and cap >= 0, "max_tokens: Input should be an integer, 0 or more")
    thinks = (body.get("thinking") or {}).get("type", "disabled") != "disabled"
    for name in ("temperature", "top_p", "top_k"):
        if name in body:
            require(version == "2023-06-01", f"`{name}` is not supported in API version {version}.")
            require(_version(body) < (4, 7), f"`{name}` is not supported for this model.")
    temperature = body.get("temperature", 1)
    require(0 <= temperature <= 1, "temperature: range: 0..1")
    require(temperature == 1 or not thinks, "`temperature` may only be set to 1 when thinking is enabled.")
    config = body.get("output_config") or {}
    _check_fields(config, "output_config.", "", "effort format")
    known = config.get("effort") in (None, "low", "medium", "high", "xhigh", "max")
    require(known, "output_config.effort: Input should be 'low', 'medium', 'high', 'xhigh' or 'max'")
    for sequence in body.get("stop_sequences", ()):
        require(sequence.strip(), "stop_sequences: each stop sequence must contain non-whitespace")


def _check_thinking_setting(body, beta):
    thinking = body.get("thinking")
    if not thinking:
        return
    kind = thinking["type"]
    model = body["model"]
    version = _version(body)
    require(kind in THINKING, f"thinking.type: {kind!r} is not valid")
    required, optional = THINKING[kind]
    if beta:
        optional += " block_binding"
    _check_fields(thinking, "thinking.", f"type {required}", optional)
    always = "fable" in model or ("opus" in model and version >= (5, 5)) or version >= (5, 6)
    supported = {"enabled": version < (4, 7), "adaptive": version >= (4, 6), "disabled": not always}
    require(supported.get(kind, True), f"thinking.type.{kind} is not supported for this model.")
    if kind == "enabled":
        fits = 1024 <= thinking["budget_tokens"] < body["max_tokens"]
        require(fits, "thinking.budget_tokens must be at least 1024 and less than `max_tokens`.")


def _check_tools(body):
    tools = body.get("tools") or []
    for index, tool in enumerate(tools):
        require(tool.get("type") != "function", f"tools.{index}: Input tag 'function' is not valid")
        if tool.get("type") in (None, "custom"):
            _check_fields(tool, f"tools.{index}.", "name input_schema", TOOL_FIELDS)
            _check_pattern(tool["name"], "[a-zA-Z0-9_-]{1,128}", f"tools.{index}.name")
            check_schema(tool["input_schema"], f"tools.{index}.input_schema")
            for name in tool["input_schema"].get("properties", {}):
                _check_pattern(name, "[a-zA-Z0-9_.-]{1,64}", f"tools.{index}.input_schema.properties")
    names = [tool["name"] for tool in tools]
    require(len(set(names)) == len(names), "tools: Tool names must be unique.")
    choice = body.get("tool_choice", {"type": "auto"})
    require(isinstance(choice, dict), "tool_choice: Input should be an object")
    kind = choice["type"]
    require(kind in ("auto", "any", "tool", "none"), f"tool_choice.type: {kind!r} is not valid")
    optional = "" if kind == "none" else "disable_parallel_tool_use"
    _check_fields(choice, "tool_choice.", "type name" if kind == "tool" else "type", optional)
    if kind in ("any", "tool"):
        allowed = "haiku" in body["model"] or not _is_recent(body)
        require(allowed, "tool_choice: types 'tool' and 'any' are not supported for this model.")
        budgeted = (body.get("thinking") or {}).get("type") == "enabled"
        require(not budgeted, "Thinking may not be enabled when tool_choice forces tool use.")
        require(names and choice.get("name", names[0]) in names, "tool_choice: tool not found in `tools`.")


def _check_strict_schemas(body):
    tools = enumerate(body.get("tools") or [])
    schemas = {f"tools.{index}": tool["input_schema"] for index, tool in tools if tool.get("strict")}
    require(len(schemas) <= 20, "Too many strict tools. The limit is 20.")
    if format := (body.get("output_config") or {}).get("format"):
        _check_fields(format, "output_config.format.", "type schema")
        require(format["type"] == "json_schema", "output_config.format.type: Input should be 'json_schema'")
        schemas["output_config.format.schema"] = format["schema"]
    optional = unions = 0
    for where, schema in schemas.items():
        check_closed(schema, where, NOT_STRICT.split(), FORMATS | {"uri"})
        require(not _is_recursive(schema, schema), f"{where}: recursive schemas are not supported.")
        for node in nodes(schema):
            require(node.get("minItems", 0) <= 1, f"{where}: 'minItems' above 1 is not supported.")
            if _version(body) >= (5, 6):
                unknown = sorted(node.keys() - STANDARD.split())
                require(not unknown, f"{where}: the keywords {unknown} are not supported.")
            for name, field in node.get("properties", {}).items():
                optional += name not in node.get("required", ())
                unions += "anyOf" in field or len(types(field)) > 1
    require(optional <= 24, f"Schemas contain too many optional parameters ({optional}). The limit is 24.")
    require(
        unions <= 16, f"Schemas contain too many parameters with union types ({unions}). The limit is 16."
    )


def _is_recursive(root, schema, path=()):
    references = {node["$ref"] for node in nodes(schema, definitions=False) if "$ref" in node}
    return any(each in path or _is_recursive(root, resolve(root, each), (*path, each)) for each in references)


def _check_messages(body):
    messages = body["messages"]
    require(messages, "messages: at least one message is required")
    require(messages[0]["role"] != "system", "messages.0: use the top-level `system` parameter")
    require(messages[0]["role"] != "assistant", 'messages: first message must use the "user" role')
    if not isinstance(system := body.get("system", ""), str):
        _check_blocks(system, "system", "system")
    for index, message in enumerate(messages):
        where = f"messages.{index}"
        _check_fields(message, f"{where}.", "role content")
        role = message["role"]
        require(role in ("user", "assistant", "system"), f"{where}: Unexpected role {role!r}")
        final = role == "assistant" and index == len(messages) - 1
        require(message["content"] or final, f"{where}: all messages must have non-empty content")
        _check_blocks(_blocks(message["content"]), role, f"{where}.content")
    blocks = [block for _, blocks in _turns(messages) for block in blocks]
    marked = [body, *_blocks(system), *(body.get("tools") or []), *blocks]
    marks = sum(bool(each.get("cache_control")) for each in marked)
    require(marks <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {marks}.")


def _check_blocks(blocks, role, path):
    require(isinstance(blocks, list), f"{path}: Input should be a valid list")
    for index, block in enumerate(blocks):
        where, kind = f"{path}.{index}", block["type"]
        require(kind in BLOCKS, f"{where}: Input tag {kind!r} is not valid")
        roles, required, optional = BLOCKS[kind]
        require(role in roles.split(), f"{where}: `{kind}` blocks cannot be in `{role}` messages")
        _check_fields(block, f"{where}.", f"type {required}", optional)
        if kind == "text":
            require(block["text"], f"{where}: text content blocks must be non-empty")
            require(block["text"].strip(), f"{where}: text content blocks must contain non-whitespace text")
        elif kind == "tool_use":
            _check_pattern(block["id"], "[a-zA-Z0-9_-]+", f"{where}.id")
            require(block["name"], f"{where}.name: String should have at least 1 character")
            require(isinstance(block["input"], dict), f"{where}.input: Input should be an object")
        elif kind == "tool_result":
            content = block.get("content", "")
            require(content or not block.get("is_error"), f"{where}: content cannot be empty if `is_error`")
            if not isinstance(content, str):
                _check_blocks(content, role, f"{where}.content")


def _check_calls(messages):
    seen = set()
    unanswered = []
    for _, blocks in [*_turns(messages), ("user", [])]:
        leading = True
        for block in blocks:
            leading &= block["type"] == "tool_result"
            if block["type"] == "tool_result":
                id = block["tool_use_id"]
                require(id in unanswered, f"unexpected `tool_use_id` found in `tool_result` blocks: {id}")
                require(leading, "`tool_result` blocks must come before any other content")
                unanswered.remove(id)
        message = f"`tool_use` ids were found without `tool_result` blocks immediately after: {unanswered}"
        require(not unanswered, message)
        unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for id in unanswered:
            require(id not in seen, "`tool_use` ids must be unique")
            seen.add(id)
