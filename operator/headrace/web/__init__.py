"""The read-only web page.

An `Authenticator` says who is asking and gives a Store that reads with their rights. A `NamespaceSnapshot` is
what that Store holds of one namespace, and each view is a pure function from a snapshot to JSON. The scripts
in `static` draw it.
"""
