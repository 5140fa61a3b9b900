"""Plans a user's SELECT: what it reads, what it must remember, and when a part of its answer is final."""
