"""CSV, and the tables that people make in it."""
