"""What is searchable, in the database, and the indexes in memory that are built from it.

Only `documents` is light to import: the rest brings numpy and native libraries.
"""

import os

# ONNX Runtime would report its use to Microsoft. It reads this once, when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
