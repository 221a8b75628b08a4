"""One reader per file format."""

import os

# Arrow's own allocator reserves a gigabyte of address space, which a cluster's `ulimit -v` counts.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
