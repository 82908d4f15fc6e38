"""What the benchmarks of `decompile` need beside the command itself."""
