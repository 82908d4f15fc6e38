# "The River Stone Union (RS" -> "U"
_target_: w2c.tasks.prompts.generators.Acronym
count: 2400  # Prompts drawn. Those that keep test and training words apart are used.
