"""Reading the pages of an answer, for `http.poll` and `http.fetch`."""
