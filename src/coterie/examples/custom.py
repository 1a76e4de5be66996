# A pattern of your own: three solvers answer, and they debate only if they disagree.
#
#   coterie run custom.py:team "A pen costs 3 dollars. What do 7 pens cost?"

from coterie import Agent, Context, Debate

solver = Agent("solver", "Work it out in one or two sentences, then give the answer.", output=int)


async def team(ctx: Context, question: str) -> int:
    first, second, third = await ctx.map(solver, [question] * 3)
    if first == second == third:
        ctx.note("All three agree, so there is no debate.")
        return first
    ctx.note("The vote is split.", answers=[first, second, third])
    # The judge settles a debate that ends without agreement.
    answer: int = await ctx.run(Debate(solver, solver, solver, rounds=1, judge=solver), question)
    return answer
