# Three agents decide independently, and the majority wins.
#
#   coterie run vote.yaml "Should we release on Friday evening, with two tests failing?"

agents:
  engineer: &voter
    instructions: You are a careful engineer. Give your reason in one sentence, then your decision.
    output: {properties: {reason: string, decision: ["yes", "no"]}}
    settings: {temperature: 0}
  manager:
    <<: *voter
    instructions: You are a product manager. Give your reason in one sentence, then your decision.
  operator:
    <<: *voter
    instructions: You are on call this weekend. Give your reason in one sentence, then your decision.

team:
  vote:
    members: [engineer, manager, operator]
    by: decision   # The third agent is asked only if the first two differ. `stop: all` asks everyone.
