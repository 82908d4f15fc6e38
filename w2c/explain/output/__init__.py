"""Circuit programs as files: printing a circuit, parsing it back, and scoring the file by executing it."""
