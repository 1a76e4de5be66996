import pytest

from coterie import Runner


@pytest.fixture
async def runner():
    async with Runner() as opened:
        yield opened
