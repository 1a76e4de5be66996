# Two solvers answer. If their numbers differ, each reads the other's working and answers again.
agents:
  solver:
    instructions: Solve the problem step by step, briefly. End with "The answer is" and the number.
    max_tokens: 320
    on_length: keep
    settings: {temperature: 0.7}
team:
  debate: {members: [solver, solver], rounds: 1, by: number}
