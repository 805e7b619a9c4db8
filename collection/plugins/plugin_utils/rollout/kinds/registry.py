# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The kinds of balancer, by their `type` in `sluice_balancers`."""

from __future__ import annotations

from ..core.balancer import Balancer
from .haproxy import Haproxy
from .ipvs import Ipvs
from .tasks import Tasks
from .vrrp import Vrrp

KINDS: dict[str, type[Balancer]] = {"haproxy": Haproxy, "ipvs": Ipvs, "vrrp": Vrrp, "tasks": Tasks}
