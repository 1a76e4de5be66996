"""A conversation's history, from one run to the next.

`turns` works out the history after a run. Beside the messages it has a `ChatState`, in which members keep
what they need in later turns. `views` and `handed` say what each member may see of the messages, `trimming`
drops those that have been summarised, and `portable` is the form in which users get and give a history.
"""
