"""Position-spoofing attacks and defences for learned massive-MIMO power allocation."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = "0.1.0"
