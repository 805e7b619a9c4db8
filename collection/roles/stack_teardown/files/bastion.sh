#!/usr/bin/env bash
# Runs on the bastion. Relative paths, and those that begin with ~/, start at the home folder.
#   STATE SECONDS missing PATH...              prints each PATH that is missing
#   STATE SECONDS archive PATH...              prints the archive's path, then each PATH that is missing
#   STATE SECONDS destroy FOLDER COMMAND MODE  prints the outcome; the MODE "again" repeats a command that succeeded
set -euo pipefail

fail() {
  echo "$1"
  exit 1
}

absolute() {
  case $1 in
    /*) printf %s "$1" ;;
    \~ | \~/*) printf %s "$HOME${1:1}" ;;
    *) printf %s "$HOME/$1" ;;
  esac
}

# `test -e` is also false when a parent folder cannot be searched. That must not count as missing.
exists() {
  local above=$1
  [[ -e $1 ]] && return
  until [[ -e $above ]]; do above=$(dirname -- "$above"); done
  [[ ! -d $above || -x $above ]] || fail "no permission to look in $above"
  return 1
}

# The destroy command may remove a path. One that was archived before it ran is not missing in a rerun.
missing() {
  local given
  for given; do
    exists "$(absolute "$given")" || grep -qsxF -- "$given" "$state/saved" || printf '%s\n' "$given"
  done
}

# tar stores a symlink without its content. This adds the links' targets to `members`, and prints those it cannot add.
add_link_targets() {
  local index link target member
  for ((index = 0; index < ${#members[@]}; index++)); do
    while IFS= read -r -d '' link; do
      target=$(realpath -m -- "$link")
      for member in "${members[@]}"; do
        [[ .$target/ != "${member%/}"/* ]] || continue 2
      done
      # A link to a folder above it, such as /, could bring in the whole disk.
      if [[ -r $target && $link != "${target%/}"/* ]]; then
        [[ ! -f $target && ! -d $target ]] || members+=(".$target")
      elif [[ -e $target || -n $(exists "$target") ]]; then
        printf 'a copy of what %s points to\n' "$link"
      fi
    done < <(find "${members[index]#.}" -type l -print0)
  done
}

archive() {
  local given path archive members=() status=0
  archive=$(realpath -- "$state")/archive.tar.gz
  echo "$archive"
  : >"$state/archived"
  for given; do
    path=$(absolute "$given")
    if exists "$path"; then
      members+=(".$(realpath -- "$path")")
      printf '%s\n' "$given" >>"$state/archived"
    else
      missing "$given"
    fi
  done
  add_link_targets
  umask 077
  timeout "$seconds" tar --create --gzip --file "$archive" --directory / --no-unquote \
    --no-wildcards --exclude ".$archive" --files-from /dev/null -- ${members[@]+"${members[@]}"} || status=$?
  ((status != 124)) || fail "tar took more than $seconds s"
  # 1 means that a file changed while it was read, as logs do.
  ((status <= 1))
}

destroy() {
  local folder mark=$state/destroyed mode=${3:-once} succeeded=false status=0
  folder=$(absolute "$1")
  # With no success recorded yet, another run may still be destroying. Instances seen meanwhile do not justify a repeat.
  [[ -e $mark ]] || mode=once
  exec 9>"$state/lock" 2>>"$state/destroy.log"
  command -v flock >/dev/null || fail "flock is not installed"
  flock --timeout "$seconds" 9 || fail "an earlier run's command is still running"
  # Installers delete their state on destroy, so a success is recorded. A folder changed since may have a new cluster.
  if [[ -e $mark && $(<"$mark") == "$folder" && -z $(find -H "$folder" -newer "$mark" -print -quit 2>/dev/null) ]]; then
    succeeded=true
  fi
  if $succeeded && { [[ $mode == once ]] || ! exists "$folder"; }; then
    echo "destroyed before"
  elif ! exists "$folder"; then
    echo "no folder"
  else
    # Written first, so that a full disk cannot lose the record of a success.
    printf %s "$folder" >"$mark.new" || fail "cannot write in $state"
    [[ ! -e $state/archived ]] || cat "$state/archived" >>"$state/saved" || fail "cannot write in $state"
    (cd -- "$folder" && exec timeout --kill-after 10 "$seconds" sh -c "$2") </dev/null >&2 9>&- || status=$?
    # A repeat may fail just because the first run removed its files. The later check for leftover instances decides.
    if $succeeded && ((status != 124)); then status=0; fi
    case $status in
      0) touch "$mark.new" && mv "$mark.new" "$mark" && echo destroyed ;;
      124) fail "stopped after $seconds s" ;;
      *) fail "exit status $status" ;;
    esac
  fi
}

state=$(absolute "$1") seconds=$2
(umask 077 && mkdir -p -- "$state")
case $3 in
  missing) missing "${@:4}" ;;
  archive) archive "${@:4}" ;;
  destroy) destroy "${@:4}" ;;
esac
