"""Serves the reads of boto3, aiobotocore and s3fs from the cache. docs/job-engine.md has the mechanism."""
