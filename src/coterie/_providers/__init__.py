"""Clients for language models.

A call to a model on a server passes through these modules, in this order:

    registry            turns a name such as "openai:gpt-5" into a provider
    remote              is that provider, and directs the rest
    address             finds the server's URL, with `clouds` for those that have regions
    keys                makes the headers, with `tokens` for a key from a function or a command
    warm_up             waits while a like request fills the vendor's cache
    transport.limiter   waits until the server has room
    formats             writes the request for the server's API, and builds the reply from its events
    transport.http      sends the request
    transport.stream    splits the response into events
    billing             says what the call cost, by its `terms` and the list of `prices`

A provider makes one attempt. If that fails, `errors` says what kind of failure it was, and the caller asks
`retry` whether to try again. `own` runs a user's own provider, `local` runs a model on this machine, and
`embeddings` turns texts into vectors.

Where to make a change:

    Add a vendor            Add a row to `VENDORS` in `coterie._types.vendors`.
    Add a wire format       Follow the steps at the top of `formats/__init__.py`.
    Recognise a new error   Add a case to `_diagnose` in `errors.py`.
    Change a retry's wait   Edit `retry.py`.
"""

from coterie._providers.registry import ProviderRegistry

__all__ = ["ProviderRegistry"]
