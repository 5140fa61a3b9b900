"""The stages that work on records between an origin and a destination."""
