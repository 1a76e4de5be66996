"""A server's resources, as the tools `list_resources` and `read_resource`."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from mcp import Client, MCPError

# So many pages of resources are listed, and as many of templates.
_MAX_PAGES = 10

_ONE_URI = {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]}
RESOURCE_TOOLS: dict[str, tuple[str, dict[str, Any]]] = {
    "list_resources": (
        "List the server's resources, such as documents.",
        {"type": "object", "properties": {}},
    ),
    "read_resource": ("Read one resource, given its uri.", _ONE_URI),
}


async def has_resources(client: Client) -> bool:
    """Many servers declare resources and have none, so they are asked."""
    return bool(client.server_capabilities.resources and await _list(client, pages=1))


async def call_resource_tool(client: Client, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the result in the form that a tool's has on the wire."""
    if name == "list_resources":
        return {"content": [{"type": "text", "text": "\n".join(await _list(client, _MAX_PAGES))}]}
    result = await client.read_resource(str(arguments.get("uri")))
    resources = [each.model_dump(mode="json", by_alias=True, exclude_none=True) for each in result.contents]
    return {"content": [{"type": "resource", "resource": resource} for resource in resources]}


async def _list(client: Client, pages: int) -> list[str]:
    """Return a line for each resource and each template. A server may lack either list."""
    lines = []
    lists: list[tuple[Any, str, str]] = [
        (client.list_resources, "resources", "uri"),
        (client.list_resource_templates, "resource_templates", "uri_template"),
    ]
    for read_page, items, address in lists:
        cursor = None
        with suppress(MCPError, ValueError):
            for _ in range(pages):
                page = await read_page(cursor=cursor)
                for item in getattr(page, items):
                    lines.append(f"{getattr(item, address)}  {item.description or item.name}")
                cursor = page.next_cursor
                if not cursor:
                    break
            else:
                lines.append("[There are more, which are not listed.]")
    return lines
