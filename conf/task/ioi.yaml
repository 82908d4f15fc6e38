# "When Ann and Tom arrived, Tom handed a book to" -> " Ann"
_target_: w2c.tasks.prompts.generators.IndirectObject
count: 2400  # Prompts drawn. Those that keep test and training words apart are used.
