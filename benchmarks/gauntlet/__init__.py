"""Models that only seem robust, each with the attack that an expert would make by hand."""
