"""Benchmarks of Frazil beside its peers. Run them with `python -m benches`."""
