"""The processors that carry out operations on many records. Only an engine imports them."""
