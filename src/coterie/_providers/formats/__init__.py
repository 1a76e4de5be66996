"""The wire formats. Each writes a request for one API, and builds a reply from that API's events.

To add a format, subclass `WireFormat` in a new module here, and list it in `FORMATS`. Users name it with
`Model(api=...)`, so its name also goes in `Api` and `PREFIX_OF_API`, in `coterie._types.vendors`.
"""

from coterie._providers.formats.anthropic import AnthropicFormat
from coterie._providers.formats.openai_chat import OpenAIChatFormat
from coterie._providers.formats.openai_responses import OpenAIResponsesFormat
from coterie._providers.formats.wire_format import WireFormat
from coterie._types.vendors import Api

FORMATS: dict[Api, type[WireFormat]] = {
    "openai-chat": OpenAIChatFormat,
    "openai-responses": OpenAIResponsesFormat,
    "anthropic": AnthropicFormat,
}
