"""`make bench`: every speed ratio, in about a quarter of an hour on two idle cores."""

from benchmarks import bandits, commands, populations

for benchmark in (bandits, populations, commands):
    benchmark.main()
