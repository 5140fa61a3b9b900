"""Keeps a Pipeline that is too costly to analyse away from the control loop.

Passes share one thread and one memory limit, and a text's length says little of its cost: DuckDB expands
macros and folds constants while it binds. So each new spec is first analysed in a process that can be killed.
"""
