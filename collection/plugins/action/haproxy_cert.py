# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.with_source import SourceAction


class ActionModule(SourceAction):
    MODULE = "haproxy_cert"
    SOURCES = (("src", "content"), ("key_src", "key_content"))
