from coterie import Memory, run_sync
from tests.budget.samples import PRICE
from tests.budget.test_embeddings import embedder, keeper
from tests.support.model_server import Raw

__all__ = ["embedder"]


def test_every_view_shows_and_counts_the_requests_for_embeddings(embedder, coterie):
    embedder.says(Raw("Busy.", 429, {}), embedder.answer)
    run = run_sync(keeper(Memory("m.db", embeddings=embedder.model(price=PRICE)), notes=2), "tea")

    for format in ("md", "log", "html"):
        view = coterie("show", "last", "--format", format).stdout
        assert view.count("embeds text") == 2
        assert view.count("loses an attempt") == 1
        assert f"{len(embedder.requests)} calls" in view

    tree = coterie("show", "last").stdout
    assert tree.count("embedded with") == 2
    [root] = [line for line in tree.splitlines() if line.startswith("keep  ")]
    assert f" {run.usage.tokens} tokens" in root
    assert run.usage.tokens == embedder.input_tokens
