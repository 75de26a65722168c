# shellcheck shell=sh
# The job of the systemd guest: see package.py. The first command that fails ends it.
grep -q with_systemd /proc/cmdline # never on a real host
trap '[ $? = 0 ] || journalctl --no-pager -n 60' EXIT
step() { echo "$(cut -d. -f1 /proc/uptime) s: $*"; }
as() {
	user=$1
	shift
	setpriv --reuid "$user" --regid "$user" --init-groups env -i PATH=/usr/bin HOME="/home/$user" \
		XDG_RUNTIME_DIR="/run/user/$(id -u "$user")" "$@"
}
answers() { [ "$("$@" run -c 'print(6 * 7)')" = 42 ]; }
limits_memory() {
	"$@" run --json --memory 32m -c 'b"x" * 2**27' | grep -q '"status": *"memory_limit"'
}

step "installing starts the unit"
dpkg --no-triggers -i /mnt/job/sandpool.deb
systemctl is-active sandpool
systemctl is-enabled sandpool
useradd -m member -G sandpool
useradd -m outsider

step "root and the group can run jobs, and nobody else can"
answers sandpool
answers as member sandpool
limits_memory as member sandpool
if answers as outsider sandpool; then exit 1; fi
[ "$(ps -o user= -C sandpool-poolmgr)" = sandpool ]

step "a bad file fails the reload, and a good one is applied"
echo 'max_queu = 1' >>/etc/sandpool/sandpool.ini
if systemctl reload sandpool; then exit 1; fi
answers sandpool
sed -i 's/^max_queu = 1$/[pool.python]\nwarm = 1\n[pool.added]\nruntime = shell/' \
	/etc/sandpool/sandpool.ini
systemctl reload sandpool
timeout 60 sh -c 'until sandpool run --pool added -c "echo added"; do sleep 1; done'

step "the trail goes on after logrotate"
logrotate --force /etc/logrotate.d/sandpool
timeout 60 sh -c 'until grep -qs rotated /var/log/sandpool/audit.jsonl; do
	sandpool run -c "# rotated"; sleep 1; done'
grep -q '6 \* 7' /var/log/sandpool/audit.jsonl.1

step "stopping is clean, and a client does not then run outside the daemon's policy"
systemctl stop sandpool
[ "$(systemctl show -P Result sandpool)" = success ]
[ ! -e /sys/fs/cgroup/system.slice/sandpool.service ]
if answers as member sandpool; then exit 1; fi

step "with no daemon and no settings, an ordinary user gets a private one, with cgroups"
rm /etc/sandpool/sandpool.ini
systemctl start "user@$(id -u outsider)"
answers as outsider sandpool
limits_memory as outsider sandpool
grep -q '6 \* 7' /home/outsider/.local/state/sandpool/audit.jsonl

step "purging leaves only the trail"
dpkg --no-triggers --purge sandpool
[ ! -e /usr/libexec/sandpool ]
[ ! -e /var/lib/sandpool ]
[ -e /var/log/sandpool/audit.jsonl ]
step passed
