"""Times the job's loop and workers."""
