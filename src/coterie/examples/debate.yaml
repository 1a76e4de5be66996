# A debate for and against, with a judge.
#
#   coterie run debate.yaml "Schools should start at ten o'clock."

agents:
  proposer:
    instructions: You support the motion.
    prompt: "{input}\n\nIn two sentences, say why the motion is right."
    settings: &steady {temperature: 0}
  opposer:
    instructions: You oppose the motion.
    prompt: "{input}\n\nIn two sentences, say why the motion is wrong."
    settings: *steady
  judge:
    instructions: You judge debates on the arguments made. Give your reason in one sentence.
    prompt: "{input}\n\nWhich side argued better, and why?"
    output: {properties: {explanation: string, winner: [for, against]}}
    settings: *steady

team:
  debate:
    members: [proposer, opposer]
    sides: [for, against]   # Without sides, members answer freely and stop once they agree.
    rounds: 1
    judge: judge
