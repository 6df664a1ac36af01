"""The optional LLM teacher, which labels a sample of rows through an OpenAI-compatible API."""
