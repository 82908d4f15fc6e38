"""Circuit programs as files: printing a circuit, parsing its structure, and executing the file."""
