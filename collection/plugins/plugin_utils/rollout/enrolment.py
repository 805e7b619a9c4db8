# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a rollout gathers before its plan: the user's files as Ansible parses it, and then each host."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import files, settings, user_roles
from .store import Enrolment, Store
from .values import Problems, Templated, given, is_list, items, plain, read

NOTHING = "tasks/nothing.yml"


def load(name: str, variables: Templated) -> str:
    """The file of tasks that this variable stands for."""
    if (value := files.named(name, variables)) is None:
        return NOTHING
    store = Store()
    if name == "rolling_roles":
        user_roles.look_beside_the_users_files()
        path = store.save_tasks(user_roles.as_tasks(files.written(name, variables)))
    else:
        path = files.find_tasks(name, value)
    session = store.session()
    session.loaded.add((name, value))
    store.save(session)
    return path


def verification(variables: Templated) -> str:
    """Skipping an include would cost each host a worker."""
    return "tasks/verify.yml" if files.named("rolling_verify", variables) else NOTHING


def enrol(variables: Templated) -> None:
    """Only a task on each host can tell which of them a `when` on the import lets through."""
    loads = gathers_facts(variables) or "rolling_vars_files" in variables
    finish(variables, "it became unreachable before the plan" if loads else None)


def awaits_loading() -> bool:
    return any(each.failure for each in Store().enrolled().values())


def finish(variables: Templated, failure: str | None = None) -> None:
    host, problems = plain(variables["inventory_hostname"]), Problems()
    parsed = settings.parse(variables, problems)
    files.check_loaded(variables, Store().session().loaded, problems)
    # Its settings may need what it could not load.
    enrolment = Enrolment(host, Problems() if failure else problems, parsed, failure)
    Store().enrol(variables["ansible_play_hosts_all"].index(host), enrolment)


def gathers_facts(variables: Mapping[str, Any]) -> bool:
    """A value that makes no sense is reported with the other settings."""
    try:
        return settings.switch(given(read(variables, "rolling_gather_facts")) or False)
    except ValueError:
        return False


def vars_files(variables: Mapping[str, Any]) -> list[str]:
    value = given(variables.get("rolling_vars_files"))
    return [files.find(name) for name in (value if is_list(value) else items(value) if value else ())]


def enrolled(play_variables: Mapping[str, Any], loader: Any) -> list[str]:
    """`play_variables` are those that a play has without a host."""
    store = Store()
    session = store.session()
    session.seen_by_play = {name for name in files.STATIC if name in play_variables}
    store.save(session)
    if not (hosts := list(store.enrolled())) and not play_variables.get("groups", {}).get("all"):
        files.require_parsed_inventory(loader)
    return hosts
