# For synth-heads: a language model writes and refines the programs, as in Hayes, Li and Andreas (2026)
_target_: w2c.heads.llm.backend.LanguageModelLoop
provider: openai  # openai (or any server with its API), anthropic, local (transformers), or folder (files)
model: null  # The provider's name for it. For local, a folder or a Hub id. For folder, only a note of who replied.
base_url: null  # Such as http://localhost:11434/v1 for Ollama.
api_key_env: null  # The variable that holds the key; with null, only the provider's own server gets its usual one.
candidates: 2  # Independent first attempts for each head.
refinements: 1  # Further attempts, each shown the best so far with its best and worst texts.
start_from_search: false  # Put the programs of backend=search in the library first.
temperature: 1.0  # Not sent to Anthropic.
prompt_tokens: 4000  # The rough length of a prompt.
max_tokens: 16000  # The limit for one reply, with any thinking.
token_budget: 3000000  # The limit for the whole run, prompts included.
retries: 5
timeout: 300  # Seconds for one request, for each 10,000 of max_tokens.
program_seconds: 20  # The time limit for one call of a candidate.
cache_dir: null  # null is ~/.cache/w2c/replies.
folder: null  # For provider=folder: where prompts and replies lie. null is prompts/ in the run directory.
