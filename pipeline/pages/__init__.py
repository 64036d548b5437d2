"""Self-contained HTML pages, and PNG pictures."""
