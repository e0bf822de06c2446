"""Tables: from a file or a DataFrame to typed columns, and from those to features."""
