"""Speed and memory beside peers. Each module is a command: `python -m benchmarks.<name>`."""
