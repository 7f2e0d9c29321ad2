"""Self-contained HTML pages for results."""
