"""The control loop: observe, decide, apply. It is the same on both back ends."""
