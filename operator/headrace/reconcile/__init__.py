"""The decisions for each kind: observed state and a clock in, wanted changes and a status out.

A reconciler is a pure function. It reads through a `View`, returns an `Outcome`, and leaves all waiting and
writing to `control`. So both back ends run the same decisions, and tests can run them in any order of events.
"""
