"""The `sql` stage, and the planning and running of queries that `aggregate` and `join` share with it."""
