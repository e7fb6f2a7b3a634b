"""Views of results: terminal text, Markdown and HTML."""
