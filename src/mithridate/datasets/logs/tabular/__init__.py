"""One reader for every log that is a table. `reading.py` lists its steps."""
