"""What a power cut leaves of local writes."""
