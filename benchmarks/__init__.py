"""Speed and memory, measured beside the peers. Run `python -m benchmarks`."""
