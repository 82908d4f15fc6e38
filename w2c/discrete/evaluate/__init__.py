"""Runs programs on labelled data, to choose one on the validation split and to measure it on the test split."""
