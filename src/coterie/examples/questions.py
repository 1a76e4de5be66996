# A team that answers a question from the documents in a folder, with a quote that is checked.
#
#   coterie run questions.py:team "When does the office open?" --set folder=handbook
#
# Your code does the searching, so it takes one call, and suits even the embedded model. It reads text files,
# and with the `documents` extra also PDFs and Word and PowerPoint files.

from pydantic import BaseModel

from coterie import Agent, Citation, Context, Files


class Answer(BaseModel):
    # The quote must stand in that file, or the answer is asked for again. Coterie adds its lines or its page.
    source: Citation
    answer: str


reader = Agent(
    "reader",
    "Quote the one sentence that answers the question, and then answer it.",
    prompt="{input}\n\nQuestion: {task}",
    # A small model needs an example to follow.
    examples=[
        (
            'The file "ferry.txt" says:\nNo dogs. A ticket costs 4 coins.\n\nQuestion: What is the fare?',
            Answer(source=Citation("ferry.txt", "A ticket costs 4 coins."), answer="It is 4 coins."),
        )
    ],
    output=Answer,
    settings={"temperature": 0},
)


async def team(ctx: Context, question: str) -> Answer | str:
    # With embeddings="local", it also finds passages that say the same in other words.
    files = Files(ctx.values.get("folder", "."))
    # The embedded model loses its way among several passages. Give a larger one --set passages=5.
    hits = await files.passages(question, k=int(ctx.values.get("passages", 1)))
    if not hits:
        return "No document speaks of that."
    passages = [f'The file "{hit.file}" says:\n{hit.text}' for hit in hits]
    return await ctx.run(reader, "\n\n".join(passages), keep_task=True)
