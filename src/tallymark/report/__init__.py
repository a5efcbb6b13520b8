"""Results for people and programs: terminal tables, JSON, CSV, Markdown, plots and HTML."""
