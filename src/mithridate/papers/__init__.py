"""What belongs to each paper: its presets, the numbers that it reports, and their tests."""
