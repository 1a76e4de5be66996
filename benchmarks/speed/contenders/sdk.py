"""The OpenAI SDK's client, through which the peers make their requests."""

import os

from openai import AsyncOpenAI, DefaultAioHttpClient

from . import CLEANUP


def transport():
    """The SDK's README advises aiohttp for concurrency. For one call at a time its default is as good."""
    if os.environ["WORKLOAD"] != "fan":
        return None
    http = DefaultAioHttpClient()
    CLEANUP.push_async_callback(http.aclose)
    return http


def client():
    return AsyncOpenAI(http_client=transport())
