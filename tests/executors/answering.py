"""Running a team and answering its questions, one at a time."""

from coterie import run


async def run_and_answer(team, *answers, task="Go.", **options):
    """Run a team under the id "r", and give each answer to the first question that is open by then."""
    result = await run(team, task, id="r", **options)
    for answer in answers:
        question = result.questions[0]
        result = await run(team, task, id="r", answers={question.id: answer}, **options)
    return result
