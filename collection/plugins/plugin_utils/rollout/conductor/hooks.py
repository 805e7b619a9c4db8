# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Makes ansible-playbook hand a marked play over to us. It uses Ansible's private API.

A play is *marked* if it follows sluice.lb.roll_next_play. Three checks stop it if these hooks do not work: the play
of roll_next_play raises an error unless it was removed, a MarkedPlay cannot be compiled by Ansible itself, and
playing.py refuses a task on a host that is not out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from ansible import context
from ansible.errors import AnsibleError
from ansible.executor.playbook_executor import PlaybookExecutor
from ansible.executor.task_queue_manager import TaskQueueManager
from ansible.inventory.host import Host
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.playbook import Playbook
from ansible.playbook.play import Play
from ansible.plugins.strategy import StrategyBase
from ansible.utils.collection_loader import AnsibleCollectionConfig
from ansible.utils.collection_loader._collection_finder import (
    _get_collection_name_from_path,
    _get_collection_playbook_path,
)

from .tasks import HARMLESS, action

# Among a play's variables: what to do with the next play. It is `play`, `tasks` for sluice.lb.rolling, or the name
# of another playbook of ours.
MARK = "sluice_wraps"
NOT_WRAPPED = "sluice.lb cannot roll this play on this version of Ansible, so none of its tasks has run"


class Mark(NamedTuple):
    purpose: str
    # The `when` conditions of the imports that brought the play in.
    conditions: list[Any]
    # Whether one of them is on the import of roll_next_play, rather than on the play's own import.
    is_optional: bool
    # The whole command is about this play, so it must not be skipped.
    is_only_play: bool = False
    # The plays of its playbook that are marked after it.
    later: tuple[Any, ...] = ()
    # The plays after it, if only the command line has marked it. Nobody has then chosen to leave them unrolled.
    unrolled: tuple[Any, ...] = ()


class Listeners:
    """The callbacks that playing.py sets while it runs a play."""

    on_turn: Callable[[Any, Any], list[Any] | None] | None = None
    on_task: Callable[[Any, Any], None] | None = None
    # With the name of the host, and `ok`, `skipped` or `unreachable`.
    on_result: Callable[[str, str], None] | None = None


class MarkedPlay(Play):
    mark: Mark

    def compile(self) -> list[Any]:
        raise AnsibleError(NOT_WRAPPED)


def install(driver: Callable[[Any, MarkedPlay], Any]) -> None:
    """Called as Ansible parses roll_next_play. `driver(queue, play).drive()` replaces the run of a marked play."""
    # Having read a collection's playbook, Ansible would look there first for every short name, such as `haproxy`.
    own = {_collection_of(name) for name in context.CLIARGS.get("args", ())} - {"sluice.lb"}
    AnsibleCollectionConfig.default_collection = own.pop() if len(own) == 1 else None
    _patch(driver)


def _collection_of(playbook: str) -> str | None:
    found = _get_collection_playbook_path(playbook)
    name: str | None = found[2] if found else _get_collection_name_from_path(playbook)
    return name


def _around(owner: type, name: str) -> Callable[[Callable[..., Any]], None]:
    """The decorated function replaces the method, and gets it as its first argument."""

    def replace(function: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(lambda *given, **named: function(original, *given, **named)))

    return replace


@functools.cache
def _patch(driver: Callable[[Any, MarkedPlay], Any]) -> None:
    waiting: list[Any] = []
    emptied: list[Any] = []

    @_around(Playbook, "get_plays")
    def get_plays(original: Any, playbook: Any) -> list[Any]:
        plays = _marked(original(playbook), waiting)
        is_last = _get_collection_playbook_path(last := context.CLIARGS["args"][-1])
        if waiting and not _only_lists() and (plays or playbook._file_name in (last, is_last and is_last[1])):
            raise AnsibleError(
                "sluice.lb.roll_next_play rolls the play that follows it, and none does. Name it before your playbook. "
                "A playbook that was named before it has already run, without a drain"
            )
        emptied[:] = [playbook] * (not plays)
        return plays

    @_around(PlaybookExecutor, "_get_serialized_batches")
    def batches(original: Any, executor: Any, play: Any) -> Any:
        # Always one batch, padded with dummy hosts: Ansible ends the playbook if a whole batch fails.
        return (
            [[Host("")] * (len(executor._inventory.hosts) + 2)]
            if isinstance(play, MarkedPlay)
            else original(executor, play)
        )

    @_around(TaskQueueManager, "run")
    def run(original: Any, queue: Any, play: Any) -> Any:
        return driver(queue, play).drive() if isinstance(play, MarkedPlay) else original(queue, play)

    @_around(TaskQueueManager, "send_callback")
    def send_callback(original: Any, queue: Any, method: str, *arguments: Any, **named: Any) -> None:
        if method == "v2_runner_on_start" and Listeners.on_task:
            Listeners.on_task(*arguments)
        outcome = method.removeprefix("v2_runner_on_")
        if outcome in ("ok", "skipped", "unreachable") and Listeners.on_result:
            # The attribute was renamed in ansible-core 2.19.
            Listeners.on_result((getattr(arguments[0], "host", None) or arguments[0]._host).name, outcome)
        if method != "v2_playbook_on_stats" or not emptied:
            original(queue, method, *arguments, **named)

    @_around(StrategyBase, "get_hosts_left")
    def get_hosts_left(original: Any, strategy: Any, iterator: Any) -> Any:
        return (Listeners.on_turn and Listeners.on_turn(strategy, iterator)) or original(strategy, iterator)


def _only_lists() -> bool:
    return any(context.CLIARGS.get(name) for name in ("syntax", "listhosts", "listtasks", "listtags"))


def _changes_nothing(play: Any) -> bool:
    tasks = (task for block in play.compile() for task in block.get_tasks())
    return all(task.implicit or (action(task) in HARMLESS and not task.notify) for task in tasks)


def _marked(plays: list[Any], waiting: list[Any]) -> list[Any]:
    """Removes each roll_next_play and marks the play after it. One that ends its playbook stays in `waiting`."""
    kept, is_from_command_line = [], bool(waiting)
    for play in plays:
        if MARK in play.vars:
            waiting.append(play)
            continue
        kept.append(play)
        # Pass over a play that only gathers facts, or the deploy after it would run on hosts that serve.
        if waiting and waiting[-1].vars[MARK] == "play" and play is not plays[-1] and _changes_nothing(play):
            continue
        if waiting and not _only_lists():
            conditions = [
                *(each for ours in waiting for each in ours.tasks[0].when),
                *(play._included_conditional or ()),
            ]
            is_optional = len(conditions) > 2 * len(play._included_conditional or ())
            for ours in reversed(waiting):
                play.vars = ours.vars | play.vars
            play.__class__, play.mark = MarkedPlay, Mark(str(play.vars.pop(MARK)), conditions, is_optional)
        waiting.clear()
    marked = [each for each in kept if isinstance(each, MarkedPlay)]
    for index, play in enumerate(marked):
        is_only_play = not index and (is_from_command_line or len(kept) == 1)
        play.mark = play.mark._replace(is_only_play=is_only_play, later=tuple(marked[index + 1 :]))
    # A rollback must not run the plays that upload the build or migrate the database.
    if kept and boolean(kept[0]._variable_manager.extra_vars.get("rolling_rollback_only", False), strict=False):
        return [each for each in kept if isinstance(each, MarkedPlay) or _changes_nothing(each)]
    if marked and is_from_command_line and len(kept) == len(plays):
        marked[0].mark = marked[0].mark._replace(unrolled=tuple(kept[kept.index(marked[0]) + 1 :]))
    return kept
