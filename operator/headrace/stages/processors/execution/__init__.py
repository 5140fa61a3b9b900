"""The processors that carry out operations on many records. They use Arrow, so only an engine imports them."""
