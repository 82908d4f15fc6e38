# "Words: lamp fox salt ... fox" -> " salt"
_target_: w2c.tasks.prompts.generators.Induction
count: 2400  # Prompts drawn. Those that keep test and training words apart are used.
