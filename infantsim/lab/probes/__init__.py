"""The built-in probes. Each file name is a probe id."""
