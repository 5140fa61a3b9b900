"""What commands and the SDK do to the resources of a cluster, or of a state of `headrace up`."""
