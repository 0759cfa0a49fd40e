"""The command line: its input, its output, its reports and its exit statuses."""
