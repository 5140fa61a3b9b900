"""The `mask` stage. It fails closed: in doubt a value is masked, or the run ends."""
