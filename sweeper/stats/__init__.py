"""The statistics: tests, differences, correlations and the papers' figures. It words nothing."""
