"""From a GPT-2 to a D-RASP program: translate, prune, name, and measure the emitted file."""
