"""Everything that touches Prefect. Importing this package turns its telemetry off, before Prefect loads."""

import os

os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
