"""What the commands, the SDK and the page do, apart from how they are asked and how they show it.

An operation takes values and returns a result. One that goes on for long yields its results, or reports
to a callback. None prints, exits or configures the process: it raises one of the errors in `answer`.
"""
