"""Models as people see them: text, pictures and pages."""
