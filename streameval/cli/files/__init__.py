"""Prediction files, as people save them, turned into chunks of labels, numbers and times."""
