"""What the tests of memory share."""


async def recalled_texts(memory, query, k=5):
    return [hit.text for hit in await memory.recall(query, k)]
