"""Updates as pure functions of fixed shape, and the executors that run them alone or across a cohort."""
