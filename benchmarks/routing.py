"""How well the support swarm routes on the embedded model.

The messages were written and labelled by a model, after the example's prompts, which were not tuned on them.
"""

from importlib.resources import files

from coterie import load, run_sync

MESSAGES = {
    "billing": [
        "There is a charge on my card that I do not recognise.",
        "Can you send me a receipt for March?",
        "How do I change the credit card on file?",
        "I cancelled last week but you still billed me.",
        "What does the annual plan cost?",
        "My discount code was not applied at checkout.",
        "The VAT number on my statement is wrong.",
    ],
    "technical": [
        "Uploads get stuck at 99 percent.",
        "I get error 502 whenever I open the dashboard.",
        "The password reset email never arrives.",
        "Sync stopped working after the last update.",
        "The export button does nothing in Firefox.",
        "Pages take forever to load since this morning.",
        "Notifications no longer show up on my phone.",
    ],
    "person": [
        "Stop sending me bot replies and get me an agent.",
        "Could someone from your staff phone me?",
        "I demand to speak with a supervisor.",
        "Is there an actual person there?",
        "Your employee was rude to me and I want to report it.",
        "Please connect me to a live representative.",
    ],
}

if __name__ == "__main__":
    team = load(files("coterie") / "examples" / "swarm.yaml")
    right = 0
    for label, messages in MESSAGES.items():
        for message in messages:
            result = run_sync(team, message, budget="1 call", store=":memory:", answers={})
            routed = result.outputs["swarm/triage"]
            if routed == label:
                right += 1
            else:
                print(f"{message!r} went to {routed}, not {label}")
    print(f"{right} of 20 routed as labelled")
    assert right >= 16
