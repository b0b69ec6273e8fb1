"""Results for people: the terminal summary, and reports as pages, tables and figures."""
