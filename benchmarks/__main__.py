"""`make bench`: every speed ratio, in 10 to 25 minutes on two idle cores."""

from benchmarks import bandits, commands, populations

for benchmark in (bandits, populations, commands):
    benchmark.main()
