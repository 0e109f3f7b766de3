"""Corpora for tagging: reading them a piece at a time, and writing labels into their text."""
