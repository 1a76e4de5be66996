"""The rules that OpenAI's two APIs share."""

import re

from tests.support.vendors.strict_server import (
    FORMATS,
    StrictServer,
    check_closed,
    check_schema,
    children,
    nodes,
    require,
    types,
)

EFFORTS = {None, "none", "minimal", "low", "medium", "high", "xhigh", "max"}
SAMPLING = ("temperature", "top_p", "frequency_penalty", "presence_penalty")
NOT_STRICT = """default oneOf allOf not if then else uniqueItems patternProperties propertyNames
    unevaluatedProperties unevaluatedItems minProperties maxProperties contains minContains maxContains
    dependentRequired dependentSchemas"""


class OpenAI(StrictServer):
    def _check_key(self, headers):
        right = self.key is None or headers.get("Authorization") == f"Bearer {self.key}"
        require(right, "Incorrect API key provided.", status=401, code="invalid_api_key")

    def _error(self, rejection):
        error = {"message": str(rejection), "type": "invalid_request_error"}
        return {"error": error | {"param": rejection.param, "code": rejection.code}}


def check_fields(value, where, required, optional=""):
    """Reject a missing or unknown field. `required` and `optional` are names with spaces between them."""
    for name in required.split():
        message = f"Missing required parameter: '{where}{name}'."
        require(value.get(name) is not None, message, param=where + name, code="missing_required_parameter")
    for name in value:
        known = name in f"{required} {optional}".split()
        require(known, f"Unknown parameter: '{where}{name}'.", param=where + name, code="unknown_parameter")


def check_name(name, where, longest=64):
    legal = re.fullmatch(r"[a-zA-Z0-9_-]+", name)
    require(legal, f"Invalid '{where}': string does not match pattern '^[a-zA-Z0-9_-]+$'.", param=where)
    check_length(name, where, longest)


def check_length(text, where, longest):
    require(text, f"Invalid '{where}': empty string.", param=where, code="empty_string")
    message = f"Invalid '{where}': string too long. Expected at most {longest} characters."
    require(len(text) <= longest, message, param=where, code="string_above_max_length")


def check_cap(body, name, least):
    cap = body.get(name)
    if cap is not None:
        message = f"Invalid '{name}': expected an integer >= {least}."
        require(isinstance(cap, int) and cap >= least, message, param=name, code="integer_below_min_value")


def version(model):
    """Return (5, 4) for gpt-5.4-mini, and (0, 0) for a model that is not a numbered GPT."""
    match = re.match(r"gpt-(\d+)(?:\.(\d+))?", model)
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def can_reason(model):
    return bool(re.match(r"o\d", model)) or (version(model) >= (5, 0) and "-chat" not in model)


def check_reasoning(body, effort, where):
    """Check the settings that depend on reasoning, and return whether it is on."""
    model = body["model"]
    number = version(model)
    require(effort in EFFORTS, f"Invalid value for '{where}': {effort!r}.", param=where, code="invalid_value")
    if (0, 0) < number < (5, 0):
        unsupported(effort is not None, where)
    always = number <= (5, 0) or number >= (6, 2) or model.startswith(("gpt-6-astra", "gpt-6.1-sol"))
    if effort == "none" and can_reason(model):
        message = f"Unsupported value: '{where}' does not support 'none' with this model."
        require(not always, message, param=where, code="unsupported_value")
    if not can_reason(model):
        is_on = False
    elif effort:
        is_on = effort != "none"
    else:
        is_on = always or number >= (5, 5)
    for name in SAMPLING:
        unsupported(is_on and body.get(name) is not None, name)
    temperature = body.get("temperature") or 0
    require(0 <= temperature <= 2, "Invalid 'temperature': expected 0 to 2.", param="temperature")
    return is_on


def unsupported(present, name):
    message = f"Unsupported parameter: '{name}' is not supported with this model."
    require(not present, message, param=name, code="unsupported_parameter")


def check_function(function, where):
    check_name(function["name"], f"{where}name")
    if schema := function.get("parameters"):
        where = f"Invalid schema for function '{function['name']}'"
        check_schema(schema, where)
        for node in nodes(schema):
            require("array" not in types(node) or "items" in node, f"{where}: array schema missing items.")
        if function.get("strict"):
            _check_strict(schema, where)


def check_choice(choice, chosen, names):
    if isinstance(choice, str):
        require(choice in ("none", "auto", "required"), f"Invalid 'tool_choice': {choice!r}.")
    require(names or choice != "required", "Tool choice 'required' must be specified with 'tools'.")
    require(chosen is None or chosen in names, f"Tool choice {chosen!r} not found in 'tools'.")


def check_format(kind, format, where, conversation):
    require(kind in ("text", "json_object", "json_schema"), f"Invalid format type: {kind!r}.")
    if kind == "json_object":
        require(
            "json" in str(conversation).lower(), "The input must contain the word 'json' for 'json_object'."
        )
    if kind == "json_schema":
        check_fields(format, where, "name schema", "description strict")
        check_name(format["name"], f"{where}name")
        if format.get("strict"):
            where = f"Invalid schema for response_format '{format['name']}'"
            check_schema(format["schema"], where)
            _check_strict(format["schema"], where)


def _check_strict(schema, where):
    check_closed(schema, where, NOT_STRICT.split(), FORMATS)
    for node in nodes(schema):
        if "object" in types(node):
            complete = set(node.get("required", [])) == set(node.get("properties", {}))
            require(complete, f"{where}: 'required' must list every key in properties, and no other.")
        require("array" not in types(node) or "items" in node, f"{where}: array schema missing items.")
        require("$ref" not in node or len(node) == 1, f"{where}: $ref cannot have other keywords.")
        require(
            not re.search(r"\(\?<?[=!]", node.get("pattern", "")), f"{where}: lookaround is not supported."
        )
    for name, most in (("properties", 5000), ("enum", 1000)):
        count = sum(len(node.get(name, ())) for node in nodes(schema))
        require(count <= most, f"{where}: more than {most} {name} entries.")
    require(max(map(_depth, nodes(schema))) <= 10, f"{where}: more than 10 levels of nesting.")


def _depth(schema):
    below = [_depth(child) for child in children(schema, definitions=False) if isinstance(child, dict)]
    return ("object" in types(schema)) + max(below, default=0)
