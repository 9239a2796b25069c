"""The sections of the report, built from data frames."""
