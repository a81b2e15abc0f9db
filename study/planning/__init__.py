"""Find the cheapest field design that is good enough, for any study. A client of the runner and the measures."""
