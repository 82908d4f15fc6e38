# "The war lasted from the year 1732 to the year 17" -> 33 to 99
_target_: w2c.tasks.prompts.generators.GreaterThan
count: 2400  # Prompts drawn. Those that keep test and training words apart are used.
