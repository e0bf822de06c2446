"""What both domains share: parts, threats, errors, limits, secrets, files and child processes."""
