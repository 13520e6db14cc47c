"""The job's side of the cache of decoded and prepared samples."""
