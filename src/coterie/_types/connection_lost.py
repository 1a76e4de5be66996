"""The error of a built-in step whose call to another program may have taken effect."""


class ConnectionLost(Exception):
    """A call got no answer that can be read, so it is not known whether it took effect.

    The step's executor tells that from the name of this class, and asks before it repeats the call.
    """

    stored_as = "ConnectionLost"
