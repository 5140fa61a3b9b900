"""The origins and destinations, with a folder for each outside system."""
