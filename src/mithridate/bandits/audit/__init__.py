"""An audit: its settings, the plan of its jobs, and their analysis."""
