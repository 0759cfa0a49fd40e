"""Tables and output in S3, GCS and Azure."""
