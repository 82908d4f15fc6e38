"""`w2c compile`: turns a D-RASP program into the weights of a GPT-2."""
