# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The shell scripts that run on a target. They need a POSIX shell, and coreutils or BusyBox.

Each ends by printing one line, `MARK WORD DETAIL`, and exits with 0: ssh and sshpass give other
statuses meanings of their own. Each is sent as one line, with braces around every variable,
because `sudo -i` drops newlines and expands a bare `$name`.
"""

from __future__ import annotations

import re
from shlex import quote

from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.binaries import ARCHITECTURES, Binary
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.frames import BEGIN, MARK
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.sources import PROGRAM

# A verified copy is "sealed" with this modification time, so that one `stat` shows any later write.
SEAL_DATE, SEAL_SECONDS = "200001010000", 946684800
KEEP_SECONDS = 30 * 24 * 3600

# Input is read to its end, because Ansible takes a closed pipe for a lost connection.
_SAY = f"""
    say() {{ echo; printf "%s\\n" "{MARK} ${{*}}"; exit 0; }};
    quit() {{ cat >/dev/null; say "${{@}}"; }};
"""

# `$(lineage PATH)` prints the owner, mode, size and time of a path that has no symlinks, then of each parent.
# `guarded UID LINEAGE...` succeeds if only that user and root can replace what is in those folders.
_TRUST = """
    lineage() {
        up=${1}; set --;
        while [ -n "${up}" ]; do set -- "${@}" "${up}"; up=${up%/*}; done;
        exec stat -c %u:%A:%s:%Y "${@}" / 2>/dev/null;
    };
    guarded() {
        me=${1}; shift; [ "${#}" -gt 0 ] || return;
        for entry; do
            case ${entry} in 0:*|"${me}":*) ;; *) return 1;; esac;
            case ${entry#*:} in d????-??-?:*|d????????[tT]:*) ;; *) return 1;; esac;
        done;
    };
    private() { case ${2} in "${1}":d????-??-?:*) guarded "${@}";; *) return 1;; esac; };
"""

# `fits FOLDER BYTES CHECK` tries to write a script of that size there. CHECK is `command` to run it too, or `true`.
_FITS = """
    fits() {
        probe=$(mktemp "${1}/.sluice_lb_part.XXXXXX") || return;
        { echo exit; head -c "${2}" /dev/zero; } >"${probe}" && chmod 700 "${probe}" && "${3}" "${probe}";
        fit=${?}; rm -f "${probe}"; return "${fit}";
    };
"""


def run(cache: str, module: str, binaries: list[Binary], environment: str) -> str:
    """Run a module of the cached binary, in a frame. Says `ran STATUS`, or `missing PLATFORM`.

    The module's arguments are on standard input, unless `with_arguments` has put them in the script.
    """
    choices = " ".join(f'"{binary.platform}") name={binary.name} size={binary.size};;' for binary in binaries)
    # Every extra process slows every task. So one subshell prints both the real folder and its lineage (split at the
    # last slash), and `uname` runs only if /proc/sys/kernel/arch (Linux 6.1 and later) leads to no cached copy.
    find = f"""
        cached() {{
            platform=${{1}};
            case ${{platform}} in {choices} *) return 1;; esac;
            found=$(cd -P "${{cache}}" 2>/dev/null && printf %s/ "${{PWD}}" && lineage "${{PWD}}/${{name}}");
            file=${{found%/*}}/${{name}}; set -- ${{found##*/}}; me=${{1%%:*}};
            [ -O "${{file}}" ] && [ "${{1}}" = "${{me}}:-r-x------:${{size}}:{SEAL_SECONDS}" ] &&
                shift && private "${{me}}" "${{@}}";
        }};
        read -r machine 2>/dev/null </proc/sys/kernel/arch && cached "Linux ${{machine}}" ||
            cached "$(uname -sm)" || quit missing "${{platform}}";
        {BEGIN};
    """
    # The shell exits with 126 or 127 if it cannot start a program. No module uses those statuses.
    start = f"""
        "${{file}}" {module} "${{1:--}}"; status=${{?}};
        case ${{status}} in 126|127) quit missing "${{platform}}";; esac;
        say ran "${{status}}"
    """
    return f"cache={_path(cache)}; {_line(_SAY, _TRUST, find)} {environment} {_line(start)}"


def with_arguments(script: str, arguments: str) -> str:
    """A script of `run` that needs no input. A pipe from `printf` would cost the target two processes."""
    return f"set -- {quote(arguments)}; exec </dev/null; {script}"


def prepare(cache: str, binary: Binary) -> str:
    """Make the cache and clear it of what is no longer used.

    Says `ready`, then `gunzip` if the target has that; or else `unusable REASON`.
    """
    steps = f"""
        umask 077; me=$(id -u); base=${{cache}};
        command -v sha256sum >/dev/null || say unusable "sha256sum is missing";
        case ${{cache}} in /*) ;; *) say unusable "the user has no home";; esac;
        until [ -d "${{base}}/" ]; do base=${{base%/*}}; done;
        base=$(cd -P "${{base}}/" && pwd) && guarded "${{me}}" $(lineage "${{base}}") ||
            say unusable "another user can write to it or to a parent";
        error=$(mkdir -p "${{cache}}" 2>&1) || say unusable ${{error}};
        cache=$(cd -P "${{cache}}" && pwd) && private "${{me}}" $(lineage "${{cache}}") ||
            say unusable "it belongs to another user, or another user can write to it";
        {_sweep()}
        error=$(fits "${{cache}}" {binary.size} command 2>&1) || say unusable ${{error}};
        command -v gunzip >/dev/null && say ready gunzip;
        say ready
    """
    return f"cache={_path(cache)}; {_line(_SAY, _TRUST, _FITS, steps)}"


def _sweep() -> str:
    """Remove versions that have been neither run nor uploaded for KEEP_SECONDS.

    The modification time is fixed by the seal, so this goes by atime (the last run) and ctime (the upload),
    which the kernel updates at no cost to a task.
    """
    return f"""
        limit=$(($(date +%s) - {KEEP_SECONDS}));
        for architecture in {" ".join(ARCHITECTURES.values())}; do
            for other in "${{cache}}/{PROGRAM}-${{architecture}}"-{"?" * 32}; do
                [ -f "${{other}}" ] && times=$(stat -c %X:%Z "${{other}}") &&
                    [ "${{times%:*}}" -lt "${{limit}}" ] && [ "${{times#*:}}" -lt "${{limit}}" ] && rm -f "${{other}}";
            done;
        done;
        find "${{cache}}" -maxdepth 1 -name ".sluice_lb_part.*" -cmin +60 -exec rm -f {{}} + 2>/dev/null;
    """


def store(cache: str, binary: Binary, gzipped: bool = False) -> str:
    """Move standard input into the cache if it is the binary. Says `stored`, or else `unusable REASON`."""
    steps = f"""
        cache=$(cd -P "${{cache}}" && pwd) && private "$(id -u)" $(lineage "${{cache}}") &&
            part=$(mktemp "${{cache}}/.sluice_lb_part.XXXXXX") || quit unusable "it changed during the upload";
        fail() {{ rm -f "${{part}}"; quit unusable "${{@}}"; }};
        error=$({"gunzip -c" if gzipped else "cat"} 2>&1 >"${{part}}") || fail ${{error}};
        [ "$(sha256sum <"${{part}}")" = "{binary.sha256}  -" ] || fail "the upload arrived damaged";
        chmod 500 "${{part}}" && TZ=UTC0 touch -t {SEAL_DATE} "${{part}}" &&
            mv -f "${{part}}" "${{cache}}/{binary.name}" || fail "the upload could not be put in place";
        say stored
    """
    return f"cache={_path(cache)}; {_line(_SAY, _TRUST, steps)}"


def verify(cache: str, binaries: list[Binary]) -> str:
    """Remove the cached copies whose content is wrong. Says `verified`."""
    checks = [
        f"""[ "$(sha256sum <"${{cache}}/{binary.name}")" = "{binary.sha256}  -" ] ||
            rm -f "${{cache}}/{binary.name}";"""
        for binary in binaries
    ]
    return f"cache={_path(cache)}; {_line(_SAY, *checks, 'say verified')}"


def survey(folders: list[str], size: int, executable: bool) -> str:
    """Says `found PLATFORM:FOLDER` for the first usable temporary folder. FOLDER is empty if there is none."""
    # Ansible lets the shell expand these settings.
    words = " ".join(folder if re.fullmatch(r"[\w./~${}-]+", folder) else _path(folder) for folder in folders)
    steps = f"""
        umask 077; platform=$(uname -sm);
        for folder; do
            mkdir -p "${{folder}}" && fits "${{folder}}" {size} {"command" if executable else "true"} &&
                say found "${{platform}}:${{folder}}";
        done;
        say found "${{platform}}:"
    """
    return f"set -- {words}; {_line(_SAY, _FITS, steps)}"


def _path(path: str) -> str:
    return f'"${{HOME:-.}}"{quote(path[1:])}' if path.startswith("~/") else quote(path)


def _line(*parts: str) -> str:
    return " ".join(line.strip() for part in parts for line in part.strip().splitlines())
