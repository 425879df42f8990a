"""The report: a verdict, where a network's error comes from, and what to change."""
