"""The review page: see what the model gets wrong, mark it, retrain, and put the new model in use."""
