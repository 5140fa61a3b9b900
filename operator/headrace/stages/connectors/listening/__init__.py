"""What origins that listen on a port have in common."""
