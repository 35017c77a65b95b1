"""Prediction files, as people save them, turned into batches of labels, numbers and times."""
