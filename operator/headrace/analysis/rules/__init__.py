"""What can be wrong with a manifest. Each module has the rules on one subject."""
