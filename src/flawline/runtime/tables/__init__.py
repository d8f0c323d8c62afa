"""Tables as people save them, for training and `predict` alike."""
