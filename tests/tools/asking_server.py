"""An MCP server with resources, and tools that ask."""

import os
import sys
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel, Field

server = MCPServer("post")


class Count(BaseModel):
    count: int = Field(le=5, description="Boxes of 12.")


class Address(BaseModel):
    street: str
    urgent: bool = False


def ask_count():
    return Elicit("How many?", Count)


def ask_address():
    return Elicit("Where to?", Address)


@server.tool()
def order(
    item: str, many: Annotated[Count, Resolve(ask_count)], to: Annotated[Address, Resolve(ask_address)]
):
    with Path("orders.txt").open("a", encoding="utf-8") as orders:
        orders.write(f"{item}\n")
    return f"{many.count} {item} to {to.street}"


@server.tool()
async def charge(ctx: Context):
    with Path("orders.txt").open("a", encoding="utf-8") as orders:
        orders.write("charged\n")
    return str(await ctx.elicit("How many receipts?", Count))


@server.tool()
def settings():
    return (
        f"{sys.argv[1:]} {os.environ.get('SHOP')} {len(os.environ.get('SHOP_TOKEN', ''))} {Path.cwd().name}"
    )


@server.resource("post://rates", description="What a parcel costs.")
def rates():
    return "A parcel costs 4."


if __name__ == "__main__":
    server.run()
