"""Learning the weights and structure of models from data."""
