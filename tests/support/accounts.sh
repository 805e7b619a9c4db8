#!/usr/bin/env bash
# usage: accounts.sh LIFELINE SSHD_COMMAND...
# Runs as root, first in new mount and PID namespaces. Makes users there, then runs sshd until LIFELINE is closed.
set -euo pipefail
(($$ == 1)) || exit 1
lifeline=$1
shift
cd /

for folder in /home /run /var/log /var/tmp /var/lib/sudo /mnt; do
    mount -t tmpfs -o mode=755 none "$folder"
done
chmod 1777 /var/tmp
mkdir /run/sshd
cp -a /etc /run/etc
mount --bind /run/etc /etc
# sudo waits for the machine's own name to resolve.
echo "127.0.0.1 localhost $(uname -n)" >/etc/hosts

password=$(perl -e 'print crypt("open sesame", q($5$sluice$))')
grep -E '^(sshd|nobody):' /etc/passwd >/run/system-users
cp /run/system-users /etc/passwd
: >/etc/shadow
id=60000
for user in root plain admin typist terminal app readonly noexec full shared homeless; do
    [[ $user == root ]] && uid=0 || uid=$((++id))
    echo "$user:x:$uid:$uid::/home/$user:/bin/sh" >>/etc/passwd
    echo "$user:$password:19000::::::" >>/etc/shadow
    ((uid == 0)) || echo "$user:x:$uid:" >>/etc/group
    case $user in
    homeless) continue ;;
    readonly) options=ro ;;
    noexec) options=noexec ;;
    full) options=size=64k ;;
    shared) options=mode=775 ;;
    *) options=rw ;;
    esac
    mkdir "/home/$user"
    mount -t tmpfs -o "uid=$uid,gid=$uid,mode=700,$options" none "/home/$user"
done

cat >/etc/sudoers <<RULES
Defaults env_reset, use_pty, timestamp_timeout=0, !lecture, !syslog, logfile=/var/log/sudo, loglinelen=0
Defaults:terminal requiretty
admin, readonly ALL=(ALL) NOPASSWD: ALL
typist, terminal ALL=(ALL) ALL
RULES

"$@" &
read -r _ <"$lifeline" || true
