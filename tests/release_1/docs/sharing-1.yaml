agents:
  planner: {instructions: Write a plan to the state., tools: [state, bus]}
  critic: {instructions: Wait for the plan. Send the planner your doubts., tools: [state, bus]}
team:
  parallel: [planner, critic]
