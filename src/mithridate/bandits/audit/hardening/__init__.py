"""`harden`: the search for the learner's options and the defences that keep most under attack."""
