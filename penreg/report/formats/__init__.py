"""A file for each way to write a summary: plain text, HTML, Markdown and LaTeX."""
