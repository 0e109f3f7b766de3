"""The questions that a model answers, their results, and one file for each algorithm."""
