"""The previous release beside this one. `tests/previous-release` builds it and runs these tests."""
