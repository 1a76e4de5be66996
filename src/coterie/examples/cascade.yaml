# A cheap model answers, and a dear one is paid only when the cheap one's answers disagree.
#
#   coterie run cascade.yaml "A train covers 150 km in 2 hours. How far does it go in 5?"
#
# Give each agent its own `model`. `coterie tune` finds out from your examples which models to use.

agents:
  quick: Work it out, and end with "The answer is" and the number.
  careful: Work it out step by step, check each step, and end with "The answer is" and the number.

team:
  cascade:
    members: [quick]
    samples: 2        # Both answers must arrive at the same number.
    by: number
    escalate: careful
