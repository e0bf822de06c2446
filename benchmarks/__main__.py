"""`make bench`: every speed ratio, in up to an hour on two idle cores."""

from benchmarks import bandits, commands, own_learner, populations

for benchmark in (bandits, own_learner, populations, commands):
    benchmark.main()
