"""S3, GCS and Azure, allowed locations, and durable writes."""
