"""The checks that .ci/run makes of the source."""
