"""A program without PyTorch: reader.py ROOT LIST [PAUSE] reads the listed files, and prints their digest."""

import hashlib
import sys
import time
from pathlib import Path

digest = hashlib.sha256()
with open(sys.argv[2]) as names:  # a list in memory would be found and planned
    for name in names:
        digest.update(Path(sys.argv[1], name.strip()).read_bytes())
        time.sleep(float(sys.argv[3]) if len(sys.argv) > 3 else 0.004)
print(digest.hexdigest())
