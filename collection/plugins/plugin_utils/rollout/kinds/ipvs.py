# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""IPVS."""

from __future__ import annotations

from ..core.balancer import PROBE_KEYS
from .pools import Pools


class Ipvs(Pools):
    KEYS = ("record_dir",)
    SERVER_KEYS = ("service_address", "protocol", "track_file", *PROBE_KEYS, "health")
    RANK = 1
