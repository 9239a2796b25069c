"""Times the code paths of infantsim against their baselines. Run `python -m benchmarks --help` in a checkout."""
