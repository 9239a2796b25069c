"""Result tables, statistics and comparisons with real infants, as data frames."""
