"""Other releases' stored formats and messages, without their binaries."""
