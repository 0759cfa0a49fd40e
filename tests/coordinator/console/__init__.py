"""The console: its JSON API, and its page in a real browser."""
