"""The parts of benchmarks/memory.py. Only `peers` imports torch, and only the job's process imports it."""
