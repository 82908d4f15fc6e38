"""One importer for each way in which a small transformer is saved. `saved_model.py` picks among them."""
