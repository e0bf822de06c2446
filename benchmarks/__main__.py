"""`make bench`: every speed ratio, in 10 to 25 minutes on two idle cores."""

from benchmarks import bandits, commands, own_learner, populations

for benchmark in (bandits, own_learner, populations, commands):
    benchmark.main()
