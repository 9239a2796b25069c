"""The simulated home: a day is planned as arrays, and then rendered on the CPU or on a torch device."""
