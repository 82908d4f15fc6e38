"""One importer for each way in which a small transformer is saved. `loading.py` picks among them."""
