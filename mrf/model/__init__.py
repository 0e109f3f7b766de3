"""Variables, factors and the models made of them. Nothing here knows an inference algorithm."""
